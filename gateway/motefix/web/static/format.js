// Numbers as people read them. What is not known is a dash.

const known = (write) => (value, ...rest) => (value == null ? "–" : write(value, ...rest));

export const number = known((value, digits = 0) =>
  value.toFixed(digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−"));
export const count = known((value) => Math.round(value).toLocaleString("en"));
export const metres = known((value) => `${number(value, 1)} m`);
export const percent = known((share) => `${number(100 * share)}%`);
export const point = (x, y) => `${number(x, 1)}, ${number(y, 1)} m`;

export const duration = known((seconds) => {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
});

export const ago = (seconds) => (seconds == null ? "never" : `${duration(seconds)} ago`);
export const formatTime = (t, withDate) =>
  new Date(t * 1000).toLocaleString(undefined, { dateStyle: withDate ? "medium" : undefined, timeStyle: "medium" });

/** The value of a `datetime-local` input. */
export function toLocalInputValue(t) {
  const offsetSeconds = new Date(t * 1000).getTimezoneOffset() * 60;
  return new Date((t - offsetSeconds) * 1000).toISOString().slice(0, 19);
}

export const naturally = new Intl.Collator("en", { numeric: true }).compare;
