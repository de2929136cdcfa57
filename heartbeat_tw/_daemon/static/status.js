// The status page. It polls for a bounded overview, so it costs the same with any number of members.
// Whatever the daemon sends becomes text nodes and attributes, never markup.

import { Changes, Daemons, Outages, Webhooks } from "./activity.js";
import { Refusal, useOverview } from "./daemon.js";
import { count, dateTime } from "./format.js";
import { Windows } from "./maintenance.js";
import { Member } from "./member.js";
import { Members } from "./members.js";
import { CONDITIONS } from "./parts.js";
import { href, usePlace } from "./place.js";
import { html, render, useEffect, useState } from "./library.js";
import { Service, Services } from "./services.js";

const TABS = { members: "Members", outages: "Outages", changes: "Changes", daemon: "Daemon" };

function Page() {
  const [place, replace] = usePlace();
  const [limits, setLimits] = useState({ services: 50, outages: 10 });
  const { service, id, q, page } = place;
  const { view, parameters, error, refresh } = useOverview(id ? { service, id } : { service, q, page, ...limits });
  const locked = error?.status === 401;
  const lost = error && !(error instanceof Refusal && error.status < 500);

  const down = view?.counts.down;
  const headline = lost ? "no answer" : view?.outOfDate ? "out of date" : down && `${count(down)} down`;
  useEffect(() => {
    document.title = [headline, id ?? service, "heartbeat"].filter(Boolean).join(" - ");
  }, [headline, id, service]);

  function useToken(token) {
    sessionStorage.token = token;
    refresh();
  }
  const more = (list) => setLimits({ ...limits, [list]: view[list].length * 5 });

  // What is drawn follows the last answer, which may be for the place before this one.
  const shown = { view, place: parameters, refresh };
  return html`
    <div class=${lost ? "lost" : ""}>
      <div class="top">
        <header>
          <h1><a href="#">heartbeat</a></h1>
          ${view && html`<${Counts} counts=${view.counts} />`}
          <p id="connection" class="faint">
            ${view && sessionStorage.token && html`<button class="link" onClick=${() => useToken("")}>Sign out</button>`}
            <span>${locked ? "locked" : lost ? "no answer" : !view ? "connecting" : view.outOfDate ? "out of date" : "live"}</span>
          </p>
        </header>
        <div id="banner" role="alert">${warnings(view, error).map((text) => html`<p key=${text}>${text}</p>`)}</div>
      </div>
      <main>
        ${locked ? html`<${SignIn} onToken=${useToken} />`
          : parameters?.id ? html`<${Member} key=${href(parameters)} ...${shown} />`
          : (view || error?.status === 400) && html`<${Overview} ...${shown} typed=${place} replace=${replace} more=${more} />`}
      </main>
    </div>`;
}

/** None of these holds a running time, which a screen reader would read out at each change. */
function warnings(view, error) {
  if (error?.status === 401) return [];
  const stood = view ? ` This is how things stood at ${dateTime(view.now)}.` : "";
  if (error instanceof Refusal && error.message) return [`The daemon says: ${error.message}.${stood}`];
  if (error) return [`The daemon is not answering.${stood} Still trying.`];
  if (!view) return [];
  const sentences = view.problems.map((text) => `${text[0].toUpperCase()}${text.slice(1)}.`);
  return view.outOfDate ? [["This view is out of date.", ...sentences].join(" ")] : sentences;
}

function Counts({ counts }) {
  const shown = Object.keys(CONDITIONS).filter((name) => counts[name] || name === "down" || name === "up");
  return html`
    <p id="counts">
      ${shown.map((name) => html`
        <a key=${name} class=${counts[name] ? name : "none"} href=${href({ q: name })}>
          <b>${count(counts[name])}</b> ${CONDITIONS[name]}
        </a>`)}
    </p>`;
}

function SignIn({ onToken }) {
  function submit(event) {
    event.preventDefault();
    const input = event.target.elements.token;
    onToken(input.value.trim());
    input.select();
  }
  return html`
    <section class="card notice">
      <h2>This registry needs a token</h2>
      <form class="fields" onSubmit=${submit}>
        <label class="wide">Token <input id="token" type="password" autocomplete="current-password" required autofocus /></label>
        <button>Sign in</button>
        <p class="down tinted" role="status">${sessionStorage.token ? "That token is wrong." : ""}</p>
      </form>
    </section>`;
}

function Welcome() {
  const header = sessionStorage.token ? ' -H "Authorization: Bearer $TOKEN"' : "";
  const url = new URL("v1/services/web/web-1?ttl=30", location.href);
  return html`
    <div id="empty" class="body">
      <p>No members yet. Register one, and repeat the command within its ttl to keep it up:</p>
      <pre>curl -X PUT${header} '${url.href}'</pre>
    </div>`;
}

function Overview({ view, place, refresh, typed, replace, more }) {
  const tab = Object.hasOwn(TABS, typed.tab) ? typed.tab : "members";
  const here = { service: place?.service, q: place?.q, tab: typed.tab };
  return html`
    <div class="overview tab-${tab}">
      <div id="search" role="search">
        <input id="filter" type="search" aria-label="Filter" autocapitalize="off" spellcheck=${false}
          placeholder="Filter: web-1, zone=a, down, 10.0.4" value=${typed.q ?? ""}
          onInput=${(event) => replace({ service: typed.service, q: event.target.value, tab: typed.tab })} />
      </div>
      ${view && html`
        <nav id="tabs" aria-label="Lists">
          ${Object.entries(TABS).map(([name, label]) => html`
            <a href=${href({ ...here, tab: name })} aria-current=${name === tab ? "page" : null}>${label}</a>`)}
        </nav>
        <div class="stack">
          <${Services} view=${view} here=${here} more=${() => more("services")} />
        </div>
        <div class="stack">
          ${place.service && html`<${Service} key=${place.service} view=${view} here=${here} refresh=${refresh} />`}
          <${Members} view=${view} here=${here} page=${place.page}
            empty=${!Object.values(view.counts).some(Boolean) && html`<${Welcome} />`} />
        </div>
        <div class="stack">
          <${Daemons} view=${view} />
          <${Webhooks} view=${view} />
          <${Windows} view=${view} />
          <${Outages} view=${view} here=${here} more=${() => more("outages")} />
          <${Changes} view=${view} here=${here} />
        </div>`}
    </div>`;
}

render(html`<${Page} />`, document.getElementById("page"));
