"""The undo and redo stacks of the editor."""

from collections import deque

from motefix.setup.draft import Draft

MAX_UNDO_STEPS = 200


class DraftHistory:
    """The current draft, with its predecessors. Drafts are immutable and share their unchanged sections."""

    def __init__(self, draft: Draft, revision: int = 0) -> None:
        self.draft = draft
        self.revision = revision + 1
        """Incremented whenever `draft` changes."""
        self.undo_stack: deque[Draft] = deque(maxlen=MAX_UNDO_STEPS)
        self.redo_stack: deque[Draft] = deque()

    def push(self, draft: Draft) -> None:
        """Make `draft` current, as one undoable step."""
        if draft != self.draft:
            self.redo_stack.clear()
            self._replace_draft(draft, self.undo_stack)

    def undo(self) -> None:
        """Return to the previous draft, if there is one."""
        if self.undo_stack:
            self._replace_draft(self.undo_stack.pop(), self.redo_stack)

    def redo(self) -> None:
        """Reapply the last undone step, if there is one."""
        if self.redo_stack:
            self._replace_draft(self.redo_stack.pop(), self.undo_stack)

    def _replace_draft(self, draft: Draft, stack: deque[Draft]) -> None:
        stack.append(self.draft)
        self.draft = draft
        self.revision += 1
