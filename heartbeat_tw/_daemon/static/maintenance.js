// Maintenance: what is in force, and for a writer the means to start and end it.

import { request } from "./daemon.js";
import { count } from "./format.js";
import { List, Name, Time, keyOf } from "./parts.js";
import { href } from "./place.js";
import { html, useState } from "./library.js";

const Until = ({ until }) => (until === null ? "until it is ended" : html`until <${Time} at=${until} />`);

const InForce = ({ window, children }) => html`
  <p>
    <span class="state maintenance">${children}</span> since <${Time} at=${window.since} />, <${Until} ...${window} />
    ${window.reason && `: ${window.reason}`}
  </p>`;

/** For a member, or with no `id` for a whole service. */
export function Maintenance({ view, service, id, refresh }) {
  const [outcome, setOutcome] = useState({});
  const own = view.maintenance[id ? "member" : "service"];
  const inherited = id && view.maintenance.service;
  const names = id ? [service, id] : [service];
  // A browser takes these out of a path, and the request would then be for something else.
  const mayChange = view.mayWrite && !names.some((name) => name === "." || name === "..");

  async function submit(event) {
    event.preventDefault();
    const form = event.target;
    const path = `v1/maintenance/${names.map(encodeURIComponent).join("/")}`;
    try {
      await request(own ? "DELETE" : "PUT", path, Object.fromEntries(new FormData(form)));
      form.querySelector("button")?.focus(); // The fields are about to go.
      setOutcome({ text: own ? "Maintenance has ended." : "Maintenance has started.", class: "unseen" });
    } catch (error) {
      const text = error.status ? `Refused: ${error.message}` : "The daemon did not answer.";
      setOutcome({ text, class: "down tinted" });
    }
    refresh();
  }

  return html`
    <form id="maintenance" class="fields" onSubmit=${submit}>
      ${inherited && html`<${InForce} window=${inherited}><a href=${href({ service })}>The service is in maintenance</a><//>`}
      ${own && html`<${InForce} window=${own}>In maintenance<//>`}
      ${!mayChange && html`<p class="faint">${!own && !inherited && "Not in maintenance. "}${!view.mayWrite && "This token may only read."}</p>`}
      ${mayChange && !own && html`
        <label class="wide">Reason <input name="reason" autocomplete="off" /></label>
        <label class="short">For <input name="for" placeholder="until ended" autocomplete="off" list="spans" /></label>
        <datalist id="spans">${["15m", "1h", "4h", "1d"].map((text) => html`<option value=${text} />`)}</datalist>`}
      ${mayChange && html`<button key="button">${own ? "End" : "Start"} maintenance${id ? "" : " of the service"}</button>`}
      <p role="status" class=${outcome.class ?? "unseen"}>${outcome.text}</p>
    </form>`;
}

/** All that is in force. It outlasts a leave, so the table of members may not show it. */
export function Windows({ view: { windows, windowCount } }) {
  const row = (window) => html`
    <${Name} ...${window} />
    <div class="faint small"><${Until} ...${window} />${window.reason && `: ${window.reason}`}</div>`;
  return windowCount > 0 && html`
    <section id="windows" class="card" data-tab="daemon">
      <h2>Maintenance</h2>
      <${List} items=${windows} rowKey=${(window) => keyOf(window.service, window.id)} row=${row} />
      ${windowCount > windows.length && html`
        <p><a class="link" href=${href({ q: "maintenance" })}>and ${count(windowCount - windows.length)} more</a></p>`}
    </section>`;
}
