// Finding tags by name, id, zone, state or floor.

const STATES_BY_KEYWORD = new Map([
  ["located", ["located"]],
  ["stale", ["stale"]],
  ["lost", ["lost"]],
  ["unheard", ["unheard"]],
  ["missing", ["lost", "unheard"]],
]);
const FLOOR_PHRASE = /\bfloor\s*(-?\d+)\b/;
const WORD = /\b0x[0-9a-f]+\b|\d+|\p{L}+/gu;

const compareBaseLetters = new Intl.Collator("en", { sensitivity: "base" }).compare;

/** Return `text` in lower case, without accents. */
const foldText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Split `text` into runs of letters and numbers. Numbers become decimal, without leading zeros. */
const splitWords = (text) =>
  (foldText(text).match(WORD) ?? []).map((word) => (/^\d/.test(word) ? `${BigInt(word)}` : word));

const startsWith = (word, prefix) =>
  word.startsWith(prefix) ||
  (/\P{ASCII}/u.test(word) && compareBaseLetters(word.slice(0, prefix.length), prefix) === 0);

/**
 * Return the tags that match every term of `query`, those that match whole words first.
 * A term matches the start of a word. If no tag matches so, the query may match anywhere in a name or an id.
 */
export function searchTags(tags, query) {
  const text = foldText(query).trim();
  if (!text) return tags;
  const floor = text.match(FLOOR_PHRASE)?.[1];
  const isOnFloor = (tag) => floor !== undefined && tag.fix?.floor === Number(floor);
  const [terms, termsBesideFloor] = [text, text.replace(FLOOR_PHRASE, " ")].map(splitWords);
  const hexadecimalTerms = new Set((text.match(/\b0x[0-9a-f]+\b/g) ?? []).flatMap(splitWords));
  const scored = tags.map((tag) => {
    const zones = tag.fix?.zones ?? [tag.fix?.zone ?? tag.last_zone ?? ""];
    const words = splitWords([tag.label, tag.id, ...zones].join(" "));
    const scoreTerm = (term) => {
      if (words.includes(term) || STATES_BY_KEYWORD.get(term)?.includes(tag.state)) return 2;
      return !hexadecimalTerms.has(term) && words.some((word) => startsWith(word, term)) ? 1 : 0;
    };
    const score = terms.length ? Math.min(2, ...(isOnFloor(tag) ? termsBesideFloor : terms).map(scoreTerm)) : 0;
    return { tag, score: score + (score > 0 && [tag.label, tag.id].some((name) => foldText(name) === text)) };
  });
  const matches = scored.filter(({ score }) => score > 0).sort((a, b) => b.score - a.score);
  if (matches.length) return matches.map(({ tag }) => tag);
  return tags.filter((tag) => foldText(`${tag.label}\n${tag.id}`).includes(text));
}
