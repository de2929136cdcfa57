// One member's own view: its whole record, its maintenance and its outages.

import { Length, outageKey } from "./activity.js";
import { dateTime, exact, plural, span } from "./format.js";
import { Maintenance } from "./maintenance.js";
import { List, State, Tags, Time, explain, reasonText } from "./parts.js";
import { href } from "./place.js";
import { html, useLayoutEffect, useRef, useState } from "./library.js";

const RANGES = { "1 h": 3600, "24 h": 86400, "7 d": 7 * 86400, "30 d": 30 * 86400 };

export function Member({ view, place: { service, id }, refresh }) {
  const { member, now } = view;
  const title = useRef();
  useLayoutEffect(() => {
    scrollTo(0, 0);
    title.current.focus(); // The link that led here has gone.
  }, []);
  const why = member && explain(member);
  const since = member && (member.maintenance ?? member).since;
  return html`
    <div class="member">
      <div id="title">
        <p><a class="link" href="#">All services</a> / <a class="link" href=${href({ service })}>${service}</a></p>
        <h2 ref=${title} tabindex="-1">${id}</h2>
        ${member ? html`
          <p><${State} condition=${member.condition} /> for ${span(now - since)}, since <${Time} at=${since} /></p>
          ${why && html`<p class="tinted ${member.condition}">${why}</p>`}`
          : html`<p class="faint">Not listed: it has left, was forgotten, or never registered.</p>`}
      </div>
      <div class="stack">
        ${member && html`<${Record} member=${member} now=${now} />`}
        <section class="card">
          <h2>Maintenance</h2>
          <${Maintenance} view=${view} service=${service} id=${id} refresh=${refresh} />
        </section>
      </div>
      <${History} outages=${view.outages} now=${now} />
    </div>`;
}

function Record({ member, now }) {
  const { schedule, due, started, lastFailure: failure } = member;
  const moment = (at) => html`<${Time} at=${at} /> <span class="faint whole">${at > now ? `in ${span(at - now)}` : `${span(now - at)} ago`}</span>`;
  const facts = {
    "Address": member.address,
    "Last heard": member.silentFor !== null && `${span(member.silentFor)} ago`,
    "ttl": !schedule?.cron && exact(member.ttl),
    "Stale after": member.stale && exact(member.stale),
    "Schedule": schedule?.cron && html`<code>${schedule.cron}</code> <span class="faint">${schedule.tz}</span>`,
    "Grace": schedule && exact(schedule.grace),
    "Run due": due && moment(due),
    "Running since": started && moment(started),
    "Last failure": failure && html`
      ${moment(failure.time)}
      <div>${failure.reason}</div>
      ${failure.exitStatus !== null && html`<div class="faint">exit status ${failure.exitStatus}</div>`}`,
    "Metadata": Object.keys(member.meta).length > 0 && html`<${Tags} meta=${member.meta} />`,
  };
  return html`
    <section id="record" class="card">
      <h2>Record</h2>
      <dl>${Object.entries(facts).map(([name, value]) => Boolean(value) && html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>
    </section>`;
}

function History({ outages, now }) {
  const [chosen, choose] = useState();
  const names = Object.keys(RANGES);
  const age = outages.length ? now - outages.at(-1).began : RANGES["24 h"];
  const range = chosen ?? names.find((name) => age <= RANGES[name]) ?? names.at(-1);
  const start = now - RANGES[range];
  const spans = outages.map(({ began, ended }) => [Math.max(began, start), ended ?? now]).filter(([, to]) => to > start);
  const total = spans.reduce((sum, [from, to]) => sum + to - from, 0);
  const share = (seconds) => `${(100 * seconds) / RANGES[range]}%`;
  const row = (outage) => html`
    <div class="line">
      <span><${Time} at=${outage.began} />${outage.ended !== null && html` to <${Time} at=${outage.ended} />`}</span>
      <${Length} outage=${outage} now=${now} />
    </div>
    <div class="faint small">${reasonText(outage.reason)}</div>`;
  return html`
    <section id="outages" class="card">
      <div class="heading">
        <h2>Outages</h2>
        <div class="ranges" role="group" aria-label="Range of the timeline">
          ${names.map((name) => html`<button aria-pressed=${String(name === range)} onClick=${() => choose(name)}>${name}</button>`)}
        </div>
      </div>
      <div class="body">
        <p>${spans.length ? `${plural(spans.length, "outage")} in the last ${range}, down for ${span(total)}` : `None in the last ${range}`}</p>
        <div class="timeline" aria-hidden="true">
          ${spans.map(([from, to]) => html`
            <span title="${dateTime(from)}, for ${span(to - from)}" style=${{ right: share(now - to), width: share(to - from) }}></span>`)}
        </div>
        <div class="line faint small" aria-hidden="true"><span>${range} ago</span><span>now</span></div>
      </div>
      <${List} items=${outages} rowKey=${outageKey} row=${row} />
    </section>`;
}
