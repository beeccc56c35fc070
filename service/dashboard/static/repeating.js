// Fills in a sweep's rerun command and its environment, and keeps both current.

import { byId, morph, say } from "./dom.js";

function follow(part, showsProgress = () => false) {
  let stamp = "";
  let restsUntil = 0;
  async function load() {
    const wanted = byId(`${part.id}-stamp`).dataset.stamp;
    if (performance.now() < restsUntil || (wanted === stamp && !showsProgress())) return;
    const began = performance.now();
    restsUntil = Infinity;
    try {
      const answer = await fetch(part.dataset.source);
      if (!answer.ok) return;
      show(part, await answer.text());
      stamp = wanted;
    } catch {
      // The page itself says that the service is away, and the next refresh tries again.
    } finally {
      // A large sweep rests for longer, so that watching it takes little from its training.
      restsUntil = performance.now() + Math.min(5 * (performance.now() - began), 20_000);
    }
  }
  document.addEventListener("refreshed", load);
  load();
}

function show(part, markup) {
  const fresh = part.cloneNode();
  fresh.append(...new DOMParser().parseFromString(markup, "text/html").body.childNodes);
  fresh.hidden = !fresh.children.length;
  const log = part.querySelector("#build-log");
  const follows = !log || log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
  const [command, copied] = ["#command", "#copied"].map((id) => part.querySelector(id)?.textContent);
  morph(part, fresh);
  if (follows) part.querySelector("#build-log")?.scrollTo(0, 1e9);
  if (copied && byId("command")?.textContent === command) say("copied", copied);
}

async function copy() {
  const command = byId("command");
  try {
    await navigator.clipboard.writeText(command.textContent);
    say("copied", "Copied");
  } catch {
    // Over plain HTTP, browsers offer no clipboard but through a selection.
    getSelection().selectAllChildren(command);
    say("copied", document.execCommand("copy") ? "Copied" : "It is selected; copy it with your keyboard");
  }
}

if (byId("rerun")) {
  follow(byId("rerun"));
  byId("rerun").addEventListener("click", ({ target }) => target.id === "copy-command" && copy());
}
if (byId("environment")) {
  follow(byId("environment"), () => byId("environment").querySelector("[data-may-change=True]"));
  byId("environment-box").addEventListener("toggle", () => byId("build-log")?.scrollTo(0, 1e9));
}
