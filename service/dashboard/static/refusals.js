// Words the API's refusals with a form's labels. A control's `data-field`, or else its `name`,
// is the API's name for it. `data-word` is a further word that the API may call it, such as "min".

// The API also numbers the items of a list, and spells out the `parameters` of a group.
const plain = (field) => field.split(".").filter((part, at) => !/^\d+$/.test(part) && !(at && part === "parameters")).join(".");
const fieldOf = (control) => plain(control.dataset.field ?? control.name);
const controlsOf = (root) => [...root.querySelectorAll("input, select, textarea")].filter((one) => fieldOf(one) && labelOf(one));

function labelOf(control) {
  const texts = [...(control.labels?.[0]?.childNodes ?? [])].filter((node) => node.nodeType === Node.TEXT_NODE);
  return control.ariaLabel ?? texts.map((node) => node.data).join("").trim();
}

// The control of that field, or those of its parts, or the one that it is a part of.
function controlsFor(field, controls) {
  const rules = [
    (own) => own === field,
    (own) => own.startsWith(`${field}.`),
    (own) => field.startsWith(`${own}.`) || field.endsWith(`.${own}`),
  ];
  return rules.map((fits) => controls.filter((one) => fits(fieldOf(one)))).find((found) => found.length) ?? [];
}

// A key that is also a plain word, such as "seeds", reads well as it is. Commands stay as they are.
function withLabels(message, form, atFault = []) {
  const controls = [...(form ? controlsOf(form) : []), ...controlsOf(document)];
  return message.replace(/`[^`]*`|[\w-]+(?:\.[\w-]+)*/g, (word) => {
    const control = atFault.find((one) => one.dataset.word === word) ?? (/[_.]/.test(word) && controls.find((one) => fieldOf(one) === word));
    return control && labelOf(control) !== word ? `“${labelOf(control)}”` : word;
  });
}

// The problem as a sentence, and the controls of `form` that it is about.
export function explained({ detail, errors = [] }, form) {
  const wrong = [];
  const parts = errors.map(({ field, message }) => {
    const atFault = form ? controlsFor(plain(field), controlsOf(form)) : [];
    wrong.push(...atFault);
    const said = withLabels(message, form, atFault);
    const place = atFault.map(labelOf).join(", ") || withLabels(field, form);
    const namesItsPlace = atFault.some((one) => said.startsWith(`“${labelOf(one)}”`));
    return place && !namesItsPlace ? `${place}: ${said}` : said;
  });
  const text = parts.join("; ") || withLabels(detail, form);
  return { text: /[.?]$/.test(text) ? text : `${text}.`, wrong };
}

export function markWrong(form, wrong) {
  for (const control of form.elements) control.ariaInvalid = wrong.includes(control) ? "true" : null;
}
