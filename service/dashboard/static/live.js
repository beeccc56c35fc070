// Keeps a page current: fetches it again, and mends each [data-live] part. Also carries out actions.

import { forgetKeysOfGoneButtons, send, tell } from "./actions.js";
import { byId, morph, say } from "./dom.js";

let timer;
let latest = 0;
let leaving = false;

export async function refresh() {
  clearTimeout(timer);
  if (document.hidden || !document.body.dataset.refresh) return;
  const mine = ++latest;
  try {
    const answer = await fetch(location.href);
    // After Delete this page is gone, and reloading it would cancel the way to the next one.
    if (leaving) return;
    // An open dialog may hold what is shown only once, such as the token that has ended this sign-in.
    if (answer.status === 401 || answer.status === 404) return document.querySelector("dialog[open]") ? later() : location.reload();
    if (!answer.ok) throw new Error(answer.statusText);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (mine !== latest) return;
    document.body.dataset.refresh = page.body.dataset.refresh;
    const focused = document.activeElement;
    const holder = focused?.closest("[data-live]");
    const log = document.querySelector(".log");
    const follows = log && log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
    for (const part of page.querySelectorAll("[data-live]")) {
      if (byId(part.id)) morph(byId(part.id), part);
    }
    if (follows) log.scrollTo(0, 1e9);
    if (holder && !focused.isConnected) holder.querySelector("button, a")?.focus({ preventScroll: true });
    say("offline", "");
    forgetKeysOfGoneButtons();
    document.dispatchEvent(new Event("refreshed"));
  } catch {
    say("offline", "The service does not answer, so this page may be out of date. Trying again…");
  }
  if (mine === latest) later();
}

function later() {
  timer = setTimeout(refresh, 1000 * document.body.dataset.refresh);
}

// As `send`, and then the page follows: it is refreshed, or left for the `data-then` of `from`.
export function act(url, options, from, finish) {
  const then = from?.dataset.then;
  leaving ||= Boolean(then);
  return send(url, options, from, async (answer) => {
    if (then) leaving = answer.ok;
    if (answer.body?.outcome) tell("done", answer.body.outcome.text);
    await finish?.(answer);
    if (!leaving) return refresh();
    if (!then) return;
    location.assign(then);
    // Until this page is gone, the request must not be sent again.
    await new Promise((restored) => window.addEventListener("pageshow", restored, { once: true }));
  });
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-url]");
  const { url, method = "POST", body, ifMatch, confirm: question } = button?.dataset ?? {};
  const headers = ifMatch ? { "If-Match": `"${ifMatch}"` } : {};
  if (url && (!question || confirm(question))) act(url, { method, body, headers }, button);
});

document.addEventListener("visibilitychange", refresh);
window.addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  leaving = false; // The Back button has restored this page as it was left.
  refresh();
});
document.querySelector(".log")?.scrollTo(0, 1e9);
later();
