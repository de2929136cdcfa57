// What is being looked at lives in the address, after its #, so that it can be reloaded and shared.

import { useEffect, useState } from "./library.js";

const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of a place: any of `service`, `id`, `q`, `page` and `tab`. */
export const href = (place) =>
  `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

/** Gives the place, and a function that changes it without adding to the browser's history. */
export function usePlace() {
  const [place, setPlace] = useState(current);
  useEffect(() => {
    addEventListener("hashchange", () => setPlace(current()));
    setPlace(current());
  }, []);

  function replace(next) {
    setPlace(next);
    history.replaceState(null, "", href(next));
  }
  return [place, replace];
}
