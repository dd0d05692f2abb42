// Plane geometry. Points are `[x, y]` in metres.

export const computeDistance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
export const computeMidpoint = ([x0, y0], [x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];
export const roundToCentimetres = (values) => values.map((value) => Math.round(value * 100) / 100);
export const listEdges = (polygon) => polygon.map((vertex, index) => [vertex, polygon[(index + 1) % polygon.length]]);

/** Return the index of the point that is nearest to `xy`, or -1 if none is within `tolerance`. */
export function findNearestIndex(points, xy, tolerance) {
  const distances = points.map((point) => computeDistance(point, xy));
  const shortest = distances.reduce((a, b) => Math.min(a, b), tolerance);
  return distances.indexOf(shortest);
}

export function computeBoundingBox(points) {
  const reduceAxis = (axis, choose) => points.reduce((best, point) => choose(best, point[axis]), points[0][axis]);
  return [reduceAxis(0, Math.min), reduceAxis(1, Math.min), reduceAxis(0, Math.max), reduceAxis(1, Math.max)];
}

/** The shoelace formula. */
export const computeArea = (polygon) =>
  Math.abs(listEdges(polygon).reduce((sum, [[x0, y0], [x1, y1]]) => sum + x0 * y1 - x1 * y0, 0)) / 2;

/** The even-odd rule. */
export function containsPoint(polygon, [x, y]) {
  const crossesRay = ([[x0, y0], [x1, y1]]) => y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
  return listEdges(polygon).filter(crossesRay).length % 2 === 1;
}

function projectOntoSegment([x, y], [[x0, y0], [x1, y1]]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const fraction = Math.min(Math.max(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1), 0), 1);
  return [x0 + fraction * dx, y0 + fraction * dy];
}

/**
 * Snap `xy` to a vertex of `polygons`. Failing that, align each coordinate with one of their vertices or with one of
 * `neighbours`, and then snap to an edge. Nothing further away than `tolerance` attracts it.
 */
export function snapPoint(xy, polygons, neighbours, tolerance) {
  const vertices = polygons.flat();
  const vertex = vertices[findNearestIndex(vertices, xy, tolerance)];
  if (vertex) return vertex;
  const references = [...neighbours, ...vertices];
  const aligned = roundToCentimetres(xy).map((value, axis) => {
    const coordinates = references.map((point) => [point[axis], 0]);
    return coordinates[findNearestIndex(coordinates, [value, 0], tolerance)]?.[0] ?? value;
  });
  const projections = polygons.flatMap(listEdges).map((edge) => projectOntoSegment(aligned, edge));
  const onEdge = projections[findNearestIndex(projections, aligned, tolerance)];
  return onEdge ? onEdge.map((value) => Number(value.toFixed(4))) : aligned;
}
