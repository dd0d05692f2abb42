// Loading floor-plan images, and drawing them so that their lines are visible in both colour schemes.

const MAX_SIDE_PX = 4000;
const THUMBNAIL_PX = 64;
const MAX_CACHED_IMAGES = 8;

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const entriesByUrl = new Map();

/** Return `{ status, image }`, where status is "loading", "loaded" or "failed". `onChange` is called when it changes. */
export function loadPlanImage(url, onChange) {
  if (!entriesByUrl.has(url)) {
    const entry = { status: "loading", image: new Image() };
    const finish = (status) => {
      entry.status = status;
      onChange();
    };
    entry.image.onload = () => finish("loaded");
    entry.image.onerror = () => finish("failed");
    entry.image.src = url;
    entriesByUrl.set(url, entry);
    if (entriesByUrl.size > MAX_CACHED_IMAGES) entriesByUrl.delete(entriesByUrl.keys().next().value);
  }
  return entriesByUrl.get(url);
}

/** Return the site coordinates of a plan's corners: top left, top right, bottom right and bottom left. */
export function getPlanCorners({ extent: [left, bottom, right, top], rotation }) {
  const centre = [(left + right) / 2, (bottom + top) / 2];
  const corners = [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
  return corners.map((corner) => rotatePoint(corner, centre, rotation ?? 0));
}

/** Rotate a point counterclockwise about `centre`. */
export function rotatePoint([x, y], [centreX, centreY], degrees) {
  const [cos, sin] = [Math.cos((degrees * Math.PI) / 180), Math.sin((degrees * Math.PI) / 180)];
  const [dx, dy] = [x - centreX, y - centreY];
  return [centreX + dx * cos - dy * sin, centreY + dx * sin + dy * cos];
}

/** Draw `plan` from the image at `url`, and return the image's status. */
export function drawPlan(pen, camera, plan, url, opacity) {
  const entry = loadPlanImage(url, camera.changed);
  if (entry.status !== "loaded") return entry.status;
  const isDark = darkScheme.matches;
  if (entry.isDark !== isDark) Object.assign(entry, { isDark, canvas: renderForScheme(entry.image, isDark) });
  const [origin, right, , down] = getPlanCorners(plan).map((corner) => camera.toScreen(...corner));
  const { context } = pen;
  context.save();
  context.globalAlpha = opacity;
  context.globalCompositeOperation = isDark ? "lighten" : "darken";
  context.imageSmoothingQuality = "medium";
  context.transform(right[0] - origin[0], right[1] - origin[1], down[0] - origin[0], down[1] - origin[1], ...origin);
  context.drawImage(entry.canvas, 0, 0, 1, 1);
  context.restore();
  return entry.status;
}

/** Return an opaque copy of `image` with a dark background if `isDark`, otherwise with a light one. Hues are kept. */
function renderForScheme(image, isDark) {
  const longestSide = Math.max(image.naturalWidth, image.naturalHeight);
  const scale = longestSide < 1000 ? 2000 / longestSide : Math.min(MAX_SIDE_PX / longestSide, 1);
  const [width, height] = [image.naturalWidth, image.naturalHeight].map((side) => Math.ceil(side * scale));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  const isSourceDark = hasDarkBackground(image);
  context.fillStyle = isSourceDark ? "black" : "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(image, 0, 0, width, height);
  if (isSourceDark !== isDark) {
    Object.assign(context, { globalCompositeOperation: "difference", fillStyle: "white" });
    context.fillRect(0, 0, width, height);
    context.globalCompositeOperation = "hue";
    context.drawImage(image, 0, 0, width, height);
  }
  return context.canvas;
}

/** Return whether `image` is opaque and mostly dark, or consists of near-white lines on a transparent background. */
function hasDarkBackground(image) {
  const context = new OffscreenCanvas(THUMBNAIL_PX, THUMBNAIL_PX).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, THUMBNAIL_PX, THUMBNAIL_PX);
  const { data } = context.getImageData(0, 0, THUMBNAIL_PX, THUMBNAIL_PX);
  let [totalAlpha, totalBrightness] = [0, 0];
  for (let index = 0; index < data.length; index += 4) {
    const alpha = data[index + 3] / 255;
    totalAlpha += alpha;
    totalBrightness += (alpha * (data[index] + data[index + 1] + data[index + 2])) / (3 * 255);
  }
  const [coverage, brightness] = [totalAlpha / THUMBNAIL_PX ** 2, totalBrightness / totalAlpha];
  return (coverage > 0.9 && brightness < 0.4) || (coverage < 0.2 && brightness > 0.85);
}
