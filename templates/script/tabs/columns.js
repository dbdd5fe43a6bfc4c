// The sides of a comparison, beside each other.

/** @import { Child } from "page/types.js" */
import { COMPARED, SIDES } from "page/data.js";
import { h } from "page/dom.js";

/** @param {HTMLElement[]} cells */
export const columns = (cells) => h(`div.columns.${cells.length > 1 ? "two" : ""}`, cells);

/**
 * In a narrow window the columns are stacked, so each one names its side.
 * @type {(side: number, ...children: Child[]) => HTMLElement}
 */
export const column = (side, ...children) => h("div.column", { "data-side": COMPARED && SIDES[side].label }, children);
