// The live chart on a trial's page.

import { byId } from "./dom.js";
import { TrainingChart } from "./training.js";

const box = byId("training");
const number = Number(box.dataset.trial);
new TrainingChart(box, { seeds: "each" }).show({ groups: [{ name: `trial ${number}`, numbers: [number] }] });
