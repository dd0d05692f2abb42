"""The block-sparse design matrix of the propagation model: one row for each link, one column for each weight."""

from functools import cached_property

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.numerics import ArrowheadInverse


class DesignMatrix:
    """X = [shared terms | terms of radio 0 | terms of radio 1 | ...], of which a row touches only two radios."""

    def __init__(
        self, shared_terms: FloatArray, radio_indices: IntArray, radio_terms: FloatArray, radio_count: int
    ) -> None:
        """Store the non-zero blocks.

        Args:
            shared_terms: (link_count, shared_column_count).
            radio_indices: (2, link_count), the radio at each end of each link.
            radio_terms: (2, link_count, radio_term_count), the terms of those radios.
            radio_count: the number of radios, with or without links.
        """
        self.shared_terms, self._radio_indices, self._radio_terms = shared_terms, radio_indices, radio_terms
        self._radio_count, self._block_width = radio_count, radio_terms.shape[2]
        self.shared_column_count = shared_terms.shape[1]
        self.column_count = self.shared_column_count + radio_count * self._block_width
        block_start = self.shared_column_count + radio_indices[..., None] * self._block_width
        self._radio_columns = block_start + np.arange(self._block_width)

    @cached_property
    def coupled_column_count(self) -> int:
        """The shared columns and those of the anchors. No link joins two of the radios after them."""
        anchor_count = self._radio_indices.min(axis=0).max(initial=-1) + 1
        return int(self.shared_column_count + anchor_count * self._block_width)

    def __len__(self) -> int:
        return len(self.shared_terms)

    @cached_property
    def _links_by_radio(self) -> list[tuple[IntArray, IntArray]]:
        """For each radio, the (end, link) indices at which it occurs in `radio_indices`."""
        radios = self._radio_indices.ravel()
        order = np.argsort(radios, kind="stable")
        groups = np.split(order, np.searchsorted(radios[order], np.arange(1, self._radio_count)))
        return [np.divmod(group, max(len(self), 1)) for group in groups]

    def multiply_matrix(self, matrix: FloatArray) -> FloatArray:
        """Return X @ matrix. The radio with the most links gets one dense product, and the others one for each link."""
        product: FloatArray = self.shared_terms @ matrix[: self.shared_column_count]
        blocks = matrix[self.shared_column_count :].reshape(self._radio_count, self._block_width, matrix.shape[1])
        hub = np.bincount(self._radio_indices.ravel(), minlength=1).argmax()
        is_hub = self._radio_indices == hub
        product += (self._radio_terms * is_hub[..., None]).sum(axis=0) @ blocks[hub]
        for radios, terms, links in zip(self._radio_indices, self._radio_terms, ~is_hub, strict=True):
            product[links] += np.vecmat(terms[links], blocks[radios[links]])
        return product

    def multiply_vector(self, weights: FloatArray) -> FloatArray:
        """Return X @ weights."""
        radio_part = (self._radio_terms * weights[self._radio_columns]).sum(axis=(0, 2))
        product: FloatArray = self.shared_terms @ weights[: self.shared_column_count] + radio_part
        return product

    def multiply_transposed(self, values: FloatArray) -> FloatArray:
        """Return X.T @ values."""
        weighted = self._radio_terms * values[:, None]
        product = np.bincount(self._radio_columns.ravel(), weighted.ravel(), self.column_count).astype(float)
        product[: self.shared_column_count] = values @ self.shared_terms
        return product

    def compute_gram_matrix(self, row_weights: FloatArray) -> FloatArray:
        """Return X.T @ diag(row_weights) @ X."""
        gram = np.zeros((self.column_count, self.column_count))
        first, width = self.shared_column_count, self._block_width
        root = np.sqrt(row_weights)[:, None]
        shared_terms, radio_terms = self.shared_terms * root, self._radio_terms * root
        gram[:first, :first] = shared_terms.T @ shared_terms
        for radio, (end, link) in enumerate(self._links_by_radio):
            block, terms = slice(first + radio * width, first + (radio + 1) * width), radio_terms[end, link]
            gram[block, :first], gram[block, block] = terms.T @ shared_terms[link], terms.T @ terms
        gram[:first, first:] = gram[first:, :first].T
        rows, columns = self._radio_columns[0, :, :, None], self._radio_columns[1, :, None]
        products = (radio_terms[0, :, :, None] * radio_terms[1, :, None]).ravel()
        np.add.at(gram.ravel(), (rows * self.column_count + columns).ravel(), products)
        np.add.at(gram.ravel(), (columns * self.column_count + rows).ravel(), products)
        return gram

    def invert_precision(self, precision: FloatArray) -> ArrowheadInverse:
        """Invert a matrix that, like the Gram matrix, is block-diagonal after the coupled columns."""
        return ArrowheadInverse(precision, self.coupled_column_count, self._block_width)

    def select_rows(self, link_indices: IntArray) -> DesignMatrix:
        """Return X[link_indices]."""
        radio_indices, radio_terms = self._radio_indices[:, link_indices], self._radio_terms[:, link_indices]
        return DesignMatrix(self.shared_terms[link_indices], radio_indices, radio_terms, self._radio_count)
