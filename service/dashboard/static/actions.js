// Sends what a button or a form asks for. It acts once, and the page shows one outcome.

import { ask, byId, element, say } from "./dom.js";
import { explained, markWrong } from "./refusals.js";

// Requests that may or may not have been done. They outlast a reload, and keep their keys.
const UNANSWERED = `unanswered ${location.pathname}`;
let unanswered = JSON.parse(sessionStorage.getItem(UNANSWERED)) ?? [];
const underWay = new Set();

function dismissButton(onclick) {
  return element("button", { type: "button", className: "plain dismiss", ariaLabel: "Dismiss", onclick });
}

// Shows the latest action's outcome, "done" or "refused", in place of the one before.
export function tell(kind, text) {
  for (const id of ["done", "refused"]) say(id, id === kind ? text : "");
  byId(kind).append(dismissButton(() => say(kind, "")));
}

function showRefusal(problem, form) {
  const { text, wrong = [] } = problem ? explained(problem, form) : {};
  if (text) tell("refused", `Refused: ${text}`);
  if (form) markWrong(form, wrong);
}

function keepUnanswered(requests) {
  unanswered = requests;
  sessionStorage.setItem(UNANSWERED, JSON.stringify(requests));
  const notice = (request) => {
    const dismiss = () => keepUnanswered(unanswered.map((one) => (one === request ? { ...one, notice: null } : one)));
    return element("p", { className: "note warning" }, request.notice, dismissButton(dismiss));
  };
  byId("unanswered").replaceChildren(...requests.filter((request) => request.notice).map(notice));
}

// Once a button has left the page, pressing its like later is a new wish, and not a repeat.
export function forgetKeysOfGoneButtons() {
  const offered = [...document.querySelectorAll("[data-url]")].map((button) => button.dataset.url);
  const gone = unanswered.filter(({ signature, buttonUrl }) => signature && buttonUrl && !offered.includes(buttonUrl));
  for (const request of gone) request.signature = null;
  if (gone.length) keepUnanswered(unanswered);
}

// Once a form has set newer values, its earlier ones are a new wish too if they are sent again.
export function forgetKeysOf(form) {
  keepUnanswered(unanswered.map((one) => (one.formName === form.ariaLabel ? { ...one, signature: null } : one)));
}

// A hash, since it is stored and a body may hold secrets.
function signatureOf(url, { method, body }) {
  const described = (_, value) => (value instanceof File ? [value.name, value.size, value.lastModified] : value);
  let hash = 0n;
  for (const letter of JSON.stringify([method, url, body instanceof FormData ? [...body] : body], described)) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(letter.codePointAt(0))) * 0x100000001b3n);
  }
  return String(hash);
}

export function isUnanswered(url, options) {
  const signature = signatureOf(url, options);
  return unanswered.some((one) => one.signature === signature);
}

// Returns the answer, as `ask` does, or null if the same request is still under way.
// `from` is the button or the form that asks. A refusal is shown, with that form's labels,
// unless `options.showsOwnRefusal` leaves that to `finish`.
// `finish` gets the answer, and the request counts as under way until that has returned.
export async function send(url, options, from, finish) {
  const signature = signatureOf(url, options);
  if (underWay.has(signature)) return null;
  underWay.add(signature);
  const form = from?.closest("form");
  const button = from?.matches("form") ? (from.querySelector("button.primary") ?? from.querySelector("button")) : from;
  const name = button ? `“${button.textContent.trim()}”` : "That";
  const key = unanswered.find((one) => one.signature === signature)?.key ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const others = () => unanswered.filter((one) => one.signature !== signature);
  const noted = (why) => {
    const notice = `${name} may not have been done. ${why} Check the page, or try again.`;
    return [...others(), { signature, key, notice, buttonUrl: from?.dataset.url, formName: form?.ariaLabel }];
  };
  sessionStorage.setItem(UNANSWERED, JSON.stringify(noted("The page was left before the answer came.")));
  tell("done", "");
  if (form) form.ariaBusy = true;
  try {
    const answer = await ask(url, { ...options, headers: { "Idempotency-Key": key, ...options.headers } });
    const { ok, status, body } = answer;
    if (!status || status >= 500) {
      keepUnanswered(noted(`${status ? "The service says: " : ""}${explained(body).text}`));
    } else {
      // Someone who is signed out has learnt nothing of their earlier try.
      keepUnanswered(status === 401 ? unanswered : others());
      if (!options.showsOwnRefusal) showRefusal(ok ? null : body, form);
    }
    await finish?.(answer);
    return answer;
  } finally {
    underWay.delete(signature);
    if (form) form.ariaBusy = null;
  }
}

// The second click of a double click would act again, or meet the button that has taken its place.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("[data-url], [data-acts], form button:not([type=button])")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  },
  { capture: true },
);
keepUnanswered(unanswered);
