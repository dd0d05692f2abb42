// The tags step: naming the radios that are not anchors.

import { ago, count, naturally } from "../format.js";
import { heading, hint } from "../parts.js";
import { button, row, section, textField } from "./controls.js";
import { appendEntries, commitChanges, editor, removeEntry, updateEntry } from "./store.js";

const MAX_LISTED = 200;

export const tagsStep = {
  title: "Tags",
  getPrompt: () => "Every radio that is not an anchor is located as a tag. Names are optional.",
  renderPanel,
};

/** Return `{ id, name, ageSeconds }` for each listed tag and each radio that is heard and is not an anchor. */
export function listTags() {
  const { draft, server } = editor;
  const anchorIds = new Set(draft.anchors.map(({ id }) => id));
  const tagsById = new Map(draft.tags.map(({ id, name }) => [id, { id, name }]));
  for (const node of server.nodes.filter(({ id }) => !anchorIds.has(id))) {
    tagsById.set(node.id, {
      id: node.id,
      ...tagsById.get(node.id),
      ageSeconds: node.age_s,
      isReceiver: node.is_anchor_candidate,
    });
  }
  const tags = [...tagsById.values()];
  return tags.sort((a, b) => Boolean(a.isReceiver) - Boolean(b.isReceiver) || naturally(a.id, b.id));
}

const findTagIndex = (id) => editor.draft.tags.findIndex((tag) => tag.id === id);

function setName(id, name) {
  const index = findTagIndex(id);
  commitChanges(index < 0 ? appendEntries("tags", { id, name }) : updateEntry("tags", index, { name }));
}

function renderTag({ id, name, ageSeconds }) {
  const status = ageSeconds === undefined ? "not heard" : `heard ${ageSeconds < 5 ? "now" : ago(ageSeconds)}`;
  const removeTag = () => commitChanges(removeEntry("tags", findTagIndex(id)));
  return section(
    `tag ${id}`,
    row(
      textField(`Name of ${id} (${status})`, name, (text) => setName(id, text || null), {
        key: `name ${id}`,
        maxlength: 128,
      }),
      findTagIndex(id) >= 0 && button("Remove", removeTag, { name: `Remove tag ${id}` }),
    ),
  );
}

function renderPanel() {
  const tags = listTags();
  const addTag = (id) => id && findTagIndex(id) < 0 && setName(id, null);
  const listed = tags.filter((tag, index) => index < MAX_LISTED || findTagIndex(tag.id) >= 0);
  return [
    section("tags", heading("Tags"), listed.map(renderTag), !tags.length && hint("No tag is being heard.")),
    tags.length > listed.length && hint(`and ${count(tags.length - listed.length)} more: add them by id.`),
    textField("Add a tag by its id", "", addTag, { maxlength: 128 }),
  ];
}
