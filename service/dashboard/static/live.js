// Keeps a page current: fetches it again, and replaces each [data-live] part that has changed.

const served = new Map([...document.querySelectorAll("[data-live]")].map((p) => [p.id, p.outerHTML]));
let timer;
let latest = 0;

function say(id, text) {
  Object.assign(document.getElementById(id), { textContent: text, hidden: !text });
}

async function prepare(fresh) {
  const part = document.importNode(fresh, true);
  // The old figure stays until the new one can be shown.
  await Promise.allSettled([...part.querySelectorAll("img")].map((image) => image.decode()));
  return part;
}

function replace(part) {
  const old = document.getElementById(part.id);
  const selection = getSelection();
  if (!selection.isCollapsed && old.contains(selection.anchorNode)) return;
  const controls = (root) => [...root.querySelectorAll("a, button")];
  const focused = controls(old).find((control) => control === document.activeElement);
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => {
    const atEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    return [box.scrollLeft, atEnd ? 1e9 : box.scrollTop];
  });
  served.set(part.id, part.outerHTML);
  old.replaceWith(part);
  part.querySelectorAll(".scroll").forEach((box, i) => scrolled[i] && box.scrollTo(...scrolled[i]));
  const twin = (control) => control.cloneNode().isEqualNode(focused.cloneNode());
  if (focused) controls(part).find(twin)?.focus({ preventScroll: true });
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden || !document.body.dataset.refresh) return;
  const mine = ++latest;
  try {
    const answer = await fetch(location.href);
    if (answer.status === 401 || answer.status === 404) return location.reload();
    if (!answer.ok) throw new Error(answer.statusText);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    document.body.dataset.refresh = page.body.dataset.refresh;
    const parts = [...page.querySelectorAll("[data-live]")];
    const changed = parts.filter((part) => part.outerHTML !== served.get(part.id));
    const show = async (fresh) => {
      const part = await prepare(fresh);
      if (mine === latest) replace(part);
    };
    await Promise.all(changed.map(show));
    say("offline", "");
  } catch {
    say("offline", "The service does not answer, so this page may be out of date. Trying again…");
  }
  if (mine === latest) later();
}

function later() {
  timer = setTimeout(refresh, 1000 * document.body.dataset.refresh);
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-post]");
  if (!button || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  button.disabled = true;
  try {
    const answer = await fetch(button.dataset.post, { method: "POST" });
    say("refused", answer.ok ? "" : `Refused: ${(await answer.json()).detail}.`);
  } catch {
    say("refused", "The service did not answer.");
  }
  await refresh();
  button.disabled = false;
});

document.addEventListener("visibilitychange", refresh);
document.querySelector(".log")?.scrollTo(0, 1e9);
later();
