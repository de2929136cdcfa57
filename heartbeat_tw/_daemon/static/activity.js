// The side of the overview: what has happened, and how the daemons and their webhooks are doing.

import { count, plural, span } from "./format.js";
import { List, Name, Time, keyOf, reasonText } from "./parts.js";
import { href } from "./place.js";
import { html } from "./library.js";

export const outageKey = (outage) => keyOf(outage.service, outage.id, outage.began);

export const Length = ({ outage: { began, ended }, now }) => (ended === null
  ? html`<span class="down tinted">${span(now - began)} so far</span>`
  : html`<span>${span(ended - began)}</span>`);

export function Outages({ view, here, more }) {
  const row = (outage) => html`
    <${Name} ...${outage} />
    <div class="line small"><span class="faint"><${Time} at=${outage.began} /></span> <${Length} outage=${outage} now=${view.now} /></div>
    ${outage.reason !== "silent" && html`<div class="faint small">${reasonText(outage.reason)}</div>`}`;
  return html`
    <section id="outages" class="card" data-tab="outages">
      <h2>Outages</h2>
      <${List} items=${view.outages} rowKey=${outageKey} row=${row} scope=${href(here)} />
      ${!view.outages.length && html`<p class="faint">None on record.</p>`}
      ${view.olderOutages && html`
        <p class="faint">${view.outages.length <= 250 ? html`<button class="link" onClick=${more}>Show older</button>` : "Filter to find older ones."}</p>`}
    </section>`;
}

function happened({ state, previous, condition }) {
  if (condition === "maintenance" || condition === "conflict") return condition;
  if (previous === null) return "joined";
  return previous === state ? "changed" : state;
}

export function Changes({ view, here }) {
  const row = (change) => html`
    <${Name} ...${change} />
    <div class="line small">
      <span class="faint"><${Time} at=${change.time} /></span> <span class="tinted ${change.condition}">${happened(change)}</span>
    </div>`;
  return html`
    <section id="changes" class="card" data-tab="changes">
      <h2>Recent changes</h2>
      <${List} items=${view.changes} rowKey=${(change) => change.position} row=${row} scope=${href(here)} />
      ${!view.changes.length && html`<p class="faint">None lately.</p>`}
    </section>`;
}

export function Daemons({ view: { daemons } }) {
  if (!daemons.length) return html`<section class="card alone" data-tab="daemon"><p>This daemon runs alone.</p></section>`;
  const row = ({ name, leader, self }) => html`
    <div class="line">
      <span>${name} ${self && html`<span class="faint small">(this one)</span>`}</span>
      <span class=${leader ? "state up" : "faint"}>${leader ? "leader" : "follower"}</span>
    </div>`;
  return html`
    <section id="daemons" class="card" data-tab="daemon">
      <div class="heading"><h2>Daemons</h2>${!daemons.some((d) => d.leader) && html`<span class="state down">no leader</span>`}</div>
      <${List} items=${daemons} rowKey=${(daemon) => daemon.name} row=${row} />
    </section>`;
}

export function Webhooks({ view: { webhooks } }) {
  const row = ({ number, backlog, dropped, problem }) => html`
    <div class="line">
      <span>Webhook ${number}</span>
      <span class="state ${problem ? "down" : "up"}">${problem ? "failing" : "ok"}</span>
    </div>
    <div class="faint small">
      ${[backlog && `${plural(backlog, "alert")} waiting`, dropped && `${count(dropped)} dropped`].filter(Boolean).join(", ")}
    </div>`;
  return webhooks.length > 0 && html`
    <section id="webhooks" class="card" data-tab="daemon">
      <h2>Alerts</h2>
      <${List} items=${webhooks} rowKey=${(webhook) => webhook.number} row=${row} />
    </section>`;
}
