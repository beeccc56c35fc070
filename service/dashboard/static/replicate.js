// A trial's page opens at the traceback of the replicate that it shows, and charts what that uses.

import "./live.js";
import { byId } from "./dom.js";
import { drawUse } from "./resource_use.js";

let shown;

// Only when there is something new to see, so that a reader who has scrolled away is left there.
function reveal() {
  const [log, traceback] = [document.querySelector(".log"), byId("traceback")];
  const now = `${byId("log").dataset.replicate} ${traceback?.textContent}`;
  if (now === shown) return;
  shown = now;
  log.scrollTo(0, traceback ? traceback.offsetTop - 40 : 1e9);
  const row = document.querySelector("#replicates .tied");
  row.closest(".scroll").scrollTo(0, row.offsetTop - 80);
}

function update() {
  reveal();
  drawUse();
}

if (byId("log")) {
  update();
  document.addEventListener("refreshed", update);
  const isFreshVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (byId("traceback") && isFreshVisit && !location.hash) byId("log").scrollIntoView({ block: "nearest" });
}
