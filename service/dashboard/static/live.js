// Keeps a page current: fetches it again, and mends each [data-live] part. Also carries out actions.

import { ask, byId, morph, say } from "./dom.js";

let timer;
let latest = 0;
let busy = false;
let leaving = false;

export async function refresh() {
  clearTimeout(timer);
  if (document.hidden || !document.body.dataset.refresh) return;
  const mine = ++latest;
  try {
    const answer = await fetch(location.href);
    // After Delete this page is gone, and reloading it would cancel the way to the next one.
    if (leaving) return;
    if (answer.status === 401 || answer.status === 404) return location.reload();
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
    document.dispatchEvent(new Event("refreshed"));
  } catch {
    say("offline", "The service does not answer, so this page may be out of date. Trying again…");
  }
  if (mine === latest) later();
}

function later() {
  timer = setTimeout(refresh, 1000 * document.body.dataset.refresh);
}

// Returns whether it was done. `then` is a page to go to.
export async function act(url, options, then) {
  if (busy) return false;
  busy = true;
  leaving = Boolean(then);
  const { ok, status, body } = await ask(url, options);
  leaving &&= ok;
  say("refused", ok || !status ? "" : `Refused: ${body.detail}.`);
  if (leaving) location.assign(then);
  else await refresh();
  if (!status) say("offline", "The service did not answer, so that may not have been done.");
  busy = false;
  return ok;
}

document.addEventListener("click", ({ target, detail }) => {
  const { url, method = "POST", body, then, confirm: question } = target.closest("[data-url]")?.dataset ?? {};
  // The second click of a double click would meet the button that has taken this one's place.
  if (url && detail < 2 && (!question || confirm(question))) act(url, { method, body }, then);
});

document.addEventListener("visibilitychange", refresh);
window.addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  leaving = false; // The Back button has restored this page as it was left.
  refresh();
});
document.querySelector(".log")?.scrollTo(0, 1e9);
later();
