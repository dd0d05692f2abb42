// Form controls for the panels. Elements are patched in place, so their handlers are looked up by key.

import { html } from "../dom.js";
import { notifyChange } from "./store.js";

const handlers = new Map();

/** Dispatch the events of all controls. */
export function initializeControls() {
  const dispatch = (element, value) => {
    handlers.get(element.dataset.control)?.(value);
    notifyChange();
  };
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("button[data-control]");
    if (button) dispatch(button);
  });
  document.addEventListener("change", ({ target }) => {
    if (!target.dataset.control) return;
    if (target.type === "file") {
      if (target.files.length) dispatch(target, target.files[0]);
      target.value = "";
    } else if (target.type === "checkbox") dispatch(target, target.checked);
    else dispatch(target, target.value.trim());
  });
}

/** Reset each field to its rendered value, except for the one that is being typed in. */
export function synchronizeFields() {
  for (const field of document.querySelectorAll("[data-value]")) {
    if (field !== document.activeElement) field.value = field.dataset.value;
  }
}

function registerControl(key, handler) {
  handlers.set(key, handler);
  return { "data-key": key, "data-control": key };
}

/** `onClick` may be null for a button that only ends the typing in a field. `key` must be unique on the page. It defaults to `name`, the accessible name, which defaults to `text`. */
export const button = (text, onClick, { name, key = name ?? text, primary, pressed, disabled } = {}) =>
  html(
    "button",
    {
      ...registerControl(key, onClick),
      type: "button",
      class: primary ? "button primary" : "button",
      "aria-label": name,
      "aria-pressed": pressed,
      disabled: disabled ? "" : null,
    },
    text,
  );

const wrapField = (key, label, control) => html("label", { class: "field", "data-key": key }, label, control);

export const textField = (label, value, onChange, { key = label, ...attributes } = {}) =>
  wrapField(
    key,
    label,
    html("input", { ...registerControl(key, onChange), "data-value": value ?? "", autocomplete: "off", ...attributes }),
  );

/** `onChange` receives a number, written with a decimal point or comma, or null if `optional` and the field is empty. */
export function numberField(label, value, onChange, { optional, ...options } = {}) {
  const parseText = (text) => {
    const number = Number(text.replace(",", ".").replace("−", "-"));
    if (text && Number.isFinite(number)) onChange(number);
    else if (!text && optional) onChange(null);
  };
  return textField(label, value, parseText, options);
}

/** `options` holds `[value, text]` pairs. */
export const selectField = (label, value, options, onChange) =>
  wrapField(
    label,
    label,
    html(
      "select",
      { ...registerControl(label, onChange), "data-value": value },
      options.map(([optionValue, text]) => html("option", { value: optionValue }, text)),
    ),
  );

export const checkbox = (label, checked, onChange) =>
  html(
    "label",
    { class: "checkbox", "data-key": label },
    html("input", { ...registerControl(label, onChange), type: "checkbox", checked: checked ? "" : null }),
    label,
  );

export const fileButton = (text, accept, onChange, primary) =>
  html(
    "label",
    { class: primary ? "button primary" : "button" },
    text,
    html("input", { ...registerControl("file", onChange), type: "file", accept }),
  );

export const row = (...children) => html("div", { class: "row" }, children);

/** A part of a panel, which keeps its elements and their focus when other parts appear or disappear. */
export const section = (key, ...children) => html("div", { "data-key": key }, children);

/** Focus a field once it has been rendered, and select its text. */
export function focusField(key) {
  notifyChange();
  requestAnimationFrame(() => {
    const field = document.querySelector(`input[data-control="${CSS.escape(key)}"]`);
    field?.focus();
    field?.select();
  });
}
