// Asks for a bounded summary every second, so the page costs the same with any number of members.
// Whatever the daemon sends goes in through textContent alone.
"use strict";

const $ = (id) => document.getElementById(id);
let timer, request, lastAnswer;

function fill(parent, tag, rows, cellTag) {
  // Nodes are reused, so that a refresh does not undo the reader's selection.
  while (parent.children.length > rows.length) parent.lastChild.remove();
  rows.forEach((cells, r) => {
    const row = parent.children[r] ?? parent.appendChild(document.createElement(tag));
    cells.forEach(([text, className = ""], c) => {
      const cell = row.children[c] ?? row.appendChild(document.createElement(cellTag));
      if (cell.textContent !== text) cell.textContent = cell.title = text;
      cell.className = className;
    });
  });
}

function duration(seconds) {
  if (seconds === null) return "";
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

function banner(text) {
  $("banner").textContent = text;
  $("banner").hidden = !text;
}

function show(view) {
  const { counts, members, events } = view;
  const total = counts.up + counts.stale + counts.down;
  for (const [state, count] of Object.entries(counts)) {
    $(`count-${state}`).textContent = count.toLocaleString();
    $(`count-${state}`).parentNode.classList.toggle("zero", !count);
  }
  document.title = counts.down ? `${counts.down} down - heartbeat` : "heartbeat";
  banner([view.outOfDate && "This view is out of date", view.problem].filter(Boolean).join(": "));

  const header = sessionStorage.token ? ' -H "Authorization: Bearer $TOKEN"' : "";
  const url = new URL("v1/services/web/web-1?ttl=30", location.href);
  $("curl").textContent = `curl -X PUT${header} '${url}'`;
  $("empty").hidden = total > 0;
  $("main").hidden = !total && !events.length;
  $("counts").hidden = false;
  $("login").hidden = true;

  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  fill($("members"), "tr", members.map((m) => [
    m.conflict ? [`${m.state}, id used twice`, "conflict"] : [m.state, m.state],
    [m.service],
    [m.id],
    [m.address ?? ""],
    [duration(m.silentFor), "number"],
    [duration(m.ttl), "number"],
    [Object.entries(m.meta).map(([key, value]) => `${key}=${text(value)}`).join(" "), "meta"],
  ]), "td");
  fill($("events"), "li", events.map((e) => [
    [new Date(e.time * 1000).toLocaleTimeString([], { hourCycle: "h23" }), "meta"],
    [`${e.service} / ${e.id}`, "name"],
    e.conflict ? ["conflict", "conflict"]
      : [e.previous === null ? "joined" : e.previous === e.state ? "changed" : e.state, e.state],
  ]), "span");
  $("note").textContent = view.more
    ? `The first ${members.length} are shown, problems first. Filter to find others.`
    : total && !members.length ? "No member matches the filter." : "";
}

function askForToken() {
  for (const id of ["main", "empty", "counts"]) $(id).hidden = true;
  banner("");
  $("refused").hidden = !sessionStorage.token;
  $("login").hidden = false;
  $("link").textContent = "locked";
  $("token").select();
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const giveUp = setTimeout(() => mine.abort(), 5000);
  try {
    const token = sessionStorage.token?.replace(/[^ -~]/g, "?");
    const response = await fetch(`v1/overview?q=${encodeURIComponent($("filter").value)}`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: mine.signal,
    });
    const answer = await response.json();
    document.body.classList.toggle("lost", response.status >= 500);
    if (response.status === 401) return askForToken();
    if (response.ok) {
      show(answer);
      lastAnswer = new Date();
    } else {
      banner(answer.error);
    }
    $("link").textContent = response.ok ? "live" : "waiting";
  } catch {
    if (mine !== request) return;
    const since = lastAnswer ? ` This is how things stood at ${lastAnswer.toLocaleTimeString()}.` : "";
    banner(`The daemon is not answering.${since} Still trying.`);
    document.body.classList.add("lost");
    document.title = "no answer - heartbeat";
    $("link").textContent = "no answer";
  } finally {
    clearTimeout(giveUp);
  }
  timer = setTimeout(refresh, 1000);
}

$("filter").addEventListener("input", refresh);
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
  refresh();
});
refresh();
