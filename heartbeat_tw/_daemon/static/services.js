// The services, those that are hurt first, and the heading of the one that is chosen.

import { count, plural } from "./format.js";
import { Maintenance } from "./maintenance.js";
import { CONDITIONS, List } from "./parts.js";
import { href } from "./place.js";
import { html, useEffect, useState } from "./library.js";

export function Services({ view, here, more }) {
  const { services, serviceCount, hurtCount } = view;
  const [open, setOpen] = useState(false);
  const row = (service) => html`<${Summary} service=${service} here=${here} />`;
  return html`
    <nav id="services" class="card ${open ? "open" : ""}" aria-label="Services">
      <div class="heading">
        <h2>${hurtCount ? `${count(hurtCount)} of ${plural(serviceCount, "service")} hurt` : plural(serviceCount, "service")}</h2>
        ${serviceCount > hurtCount && html`
          <button class="link toggle" aria-expanded=${String(open)} onClick=${() => setOpen(!open)}>${open ? "Hurt only" : "Show all"}</button>`}
      </div>
      <${List} items=${services} rowKey=${(service) => service.name} row=${row} scope=${href(here)} />
      ${serviceCount > services.length && html`
        <p class="more"><button class="link" onClick=${more}>Show more of the other ${count(serviceCount - services.length)}</button></p>`}
    </nav>`;
}

function Summary({ service: { name, counts, hurt }, here }) {
  const present = Object.keys(CONDITIONS).filter((condition) => counts[condition]);
  const total = count(present.reduce((sum, condition) => sum + counts[condition], 0));
  const [worst] = present;
  const chosen = name === here.service;
  return html`
    <a class=${hurt ? "hurt" : "healthy"} href=${href({ ...here, service: chosen ? "" : name })} aria-current=${chosen ? "true" : null}>
      <span class="line">
        <b>${name}</b>
        <span class="small ${worst === "up" ? "faint" : `tinted ${worst}`}">
          ${worst === "up" ? `${total} up` : `${count(counts[worst])} of ${total} ${CONDITIONS[worst]}`}
        </span>
      </span>
      <span class="bar">${present.map((condition) => html`<span class=${condition} style=${{ flexGrow: counts[condition] }}></span>`)}</span>
    </a>`;
}

/** The form has to be asked for, since it takes a whole service out. */
export function Service({ view, here, refresh }) {
  const [asked, setAsked] = useState(false);
  const inForce = Boolean(view.maintenance.service);
  useEffect(() => {
    if (inForce) setAsked(true); // so that the focus has somewhere to stay when it ends
  }, [inForce]);
  return html`
    <section id="service" class="card" data-tab="members">
      <div class="heading">
        <h2>${here.service}</h2>
        <span class="actions">
          ${view.mayWrite && !inForce && html`
            <button class="link" aria-expanded=${String(asked)} onClick=${() => setAsked(!asked)}>Maintenance</button>`}
          <a class="link" href=${href({ ...here, service: "" })}>All services</a>
        </span>
      </div>
      ${(inForce || (asked && view.mayWrite)) && html`<${Maintenance} view=${view} service=${here.service} refresh=${refresh} />`}
    </section>`;
}
