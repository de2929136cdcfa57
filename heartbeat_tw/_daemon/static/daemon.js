// Requests to the daemon. Every path is relative, so the page works under a proxy's sub-path.

import { useEffect, useState } from "./library.js";

const PATIENCE = 5000;
const PAUSE = 1000;

/** The daemon answered, with an error. */
export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export async function request(method, path, parameters, signal) {
  const token = sessionStorage.token?.replace(/[^ -~]/g, "?"); // fetch throws on anything else
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  // The page's own address may hold a proxy's password, which fetch refuses.
  const response = await fetch(new URL(`${path}?${query}`, location.origin + location.pathname), {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.any([AbortSignal.timeout(PATIENCE), signal].filter(Boolean)),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/**
 * Polls for the overview. Gives the last one (`view`), the `parameters` that it answers, the
 * `error` of the last attempt, and a function that asks again at once.
 */
export function useOverview(parameters) {
  const [state, setState] = useState({});
  const [attempt, setAttempt] = useState(0);

  useEffect(() => {
    const replaced = new AbortController();
    let timer;
    async function poll() {
      const started = performance.now();
      const outcome = await request("GET", "v1/overview", parameters, replaced.signal).then(
        (view) => ({ view, parameters, error: null }),
        (error) => (error.status === 401 ? { view: null, error } : { error }),
      );
      if (replaced.signal.aborted) return;
      setState((before) => ({ ...before, ...outcome }));
      if (outcome.error?.status === 401) return;
      // An open page takes at most a fifth of the daemon's time, however costly its filter.
      const cost = outcome.error ? 0 : performance.now() - started;
      timer = setTimeout(poll, Math.max(PAUSE, 4 * cost));
    }
    poll();
    return () => {
      replaced.abort();
      clearTimeout(timer);
    };
  }, [JSON.stringify(parameters), attempt]);

  return { ...state, refresh: () => setAttempt((number) => number + 1) };
}
