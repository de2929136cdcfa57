// Pieces that several parts of the page share.

import { dateTime, pair } from "./format.js";
import { href } from "./place.js";
import { html } from "./library.js";
import { useSteadyRows } from "./steady.js";

/** What a member can be counted as, worst first, and how a number of them is put. */
export const CONDITIONS = { down: "down", conflict: "in conflict", stale: "stale", maintenance: "in maintenance", up: "up" };

const REASONS = {
  silent: "it fell silent",
  closed: "its connection closed",
  failed: "its run failed",
  hung: "its run did not end in time",
  missed: "it missed a scheduled run",
};

/** A member's or an outage's reason in words, with any detail that follows its colon. */
export const reasonText = (reason) => reason.replace(/^\w+/, (word) => REASONS[word] ?? word);

/** Why a member is not plainly up, unless that is only silence. */
export function explain({ state, reason, maintenance, conflict, lastFailure }) {
  const failure = reason === "failed" && lastFailure?.reason ? `: ${lastFailure.reason}` : "";
  return [
    maintenance && state === "down" && "down",
    maintenance?.reason,
    reason !== "silent" && REASONS[reason] && REASONS[reason] + failure,
    conflict && "two processes are using this id",
  ].filter(Boolean).join("; ");
}

export const keyOf = (...parts) => JSON.stringify(parts);

export const State = ({ condition }) => html`<span class="state ${condition}">${condition}</span>`;

export const Time = ({ at }) => html`<time datetime=${new Date(at * 1000).toISOString()}>${dateTime(at)}</time>`;

export const Name = ({ service, id }) => html`
  <a class="name" href=${href({ service, id })}><span class="faint">${service} /</span> <b>${id ?? "every member"}</b></a>`;

/** Each entry leads to the members that share it. */
export const Tags = ({ meta }) => Object.keys(meta).length > 0 && html`
  <span class="tags">
    ${Object.entries(meta).map(([key, value]) => html`
      <a key=${key} class="tag" href=${href({ q: pair(key, value) })}>${pair(key, value)}</a>`)}
  </span>`;

/** A list whose rows are drawn by `row`. See useSteadyRows for the rest. */
export function List({ items, rowKey, row, scope }) {
  const [list, rows] = useSteadyRows(items, rowKey, scope);
  return rows.length > 0 && html`
    <ul ref=${list}>
      ${rows.map(({ key, item, gone }) => html`<li key=${key} class=${gone ? "gone" : ""}>${row(item)}</li>`)}
    </ul>`;
}
