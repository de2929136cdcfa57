// The table of the members that match, a page at a time.

import { count, exact, plural, span } from "./format.js";
import { Name, State, Tags, explain, keyOf } from "./parts.js";
import { href } from "./place.js";
import { html, useMemo } from "./library.js";
import { useSteadyRows } from "./steady.js";

export function Members({ view, here, page, empty }) {
  const { members, matched, first, pages } = view;
  const [list, rows] = useSteadyRows(members, (m) => keyOf(m.service, m.id), href({ ...here, page }));
  const heading = !here.q ? plural(matched, "member") : `${plural(matched, "member")} ${matched === 1 ? "matches" : "match"}`;
  const spoken = useMemo(() => (here.q ? heading : ""), [here.q]); // once for each filter
  const number = Number(page ?? 1);
  return html`
    <section id="members" class="card" data-tab="members">
      <div class="heading">
        <h2>${heading}</h2>
        <span class="faint small">${matched > 1 ? "worst and newest first" : ""}</span>
        <span class="unseen" role="status">${spoken}</span>
      </div>
      ${empty}
      ${rows.length > 0 && html`
        <table>
          <thead><tr><th>State</th><th>Member</th><th>Last heard</th></tr></thead>
          <tbody ref=${list}>
            ${rows.map(({ key, item, gone }) => html`<${Row} key=${key} member=${item} gone=${gone} now=${view.now} />`)}
          </tbody>
        </table>`}
      ${matched > members.length && html`
        <nav class="pager" aria-label="Pages">
          <span>${number > 1 && html`<${Turn} here=${here} page=${Math.min(number - 1, pages)}>Previous<//>`}</span>
          <span class="faint">${members.length > 0 && `${count(first + 1)} to ${count(first + members.length)} of ${count(matched)}`}</span>
          <span>
            ${number < pages ? html`<${Turn} here=${here} page=${number + 1}>Next<//>`
              : first + members.length < matched && "Narrow the filter to see the rest."}
          </span>
        </nav>`}
    </section>`;
}

const Turn = ({ here, page, children }) => html`
  <a class="button" href=${href({ ...here, page })} onClick=${() => scrollTo(0, 0)}>${children}</a>`;

function Row({ member, gone, now }) {
  const { condition, silentFor, schedule, maintenance } = member;
  const why = gone ? "" : explain(member);
  return html`
    <tr class=${gone ? "gone" : ""}>
      <td>
        ${gone ? "no longer in this list" : html`
          <${State} condition=${condition} />
          <div class="faint small whole">for ${span(now - (maintenance ?? member).since)}</div>`}
      </td>
      <td>
        <${Name} ...${member} />
        ${why && html`<div class="tinted small ${condition}">${why}</div>`}
        <div>${member.address && html`<span class="faint small address">${member.address}</span>`}<${Tags} meta=${member.meta} /></div>
      </td>
      <td>
        ${silentFor === null || gone ? "" : `${span(silentFor)} ago`}
        <div class="faint small">${schedule?.cron ?? `ttl ${exact(member.ttl)}`}</div>
      </td>
    </tr>`;
}
