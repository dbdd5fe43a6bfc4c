// Types that several of the page's modules share.

import type { AlignmentView, CallView, DetailView, EvidenceView, TurnView } from "page/view.js";

export type * from "page/view.js";

/** What an element can be given to hold. Falsy children are skipped. */
export type Child = Node | string | 0 | false | null | undefined | Child[];

/** A function is added as a listener. */
export type Attributes = Record<string, string | number | boolean | null | undefined | EventListener>;

export interface CallRef {
  side: number;
  number: number;
}

export interface Turn extends TurnView {
  /** The key of its first call. */
  key: string;
  /** Its position in its conversation, from 1. */
  ordinal: number;
  /** The first side that has calls in it, and the number of the earliest. These order a conversation. */
  side: number;
  start: number;
  /** How often the server has changed it, and which of those states `detail` shows. */
  changes: number;
  loaded?: number;
  /** Why its details could not be loaded. */
  problem?: string;
  isGone?: boolean;
}

/** The fields of the page's address. */
export type Route = Partial<
  Record<"view" | "call" | "tab" | "place" | "path" | "event" | "finding" | "cell" | "q" | "show" | "sort", string>
>;

/** The call that the address names, and the place, finding or table cell that it points at. */
export interface Focus extends CallRef {
  place?: string;
  path: string;
  event?: number;
  finding?: number;
  cell?: string;
}

export interface FindingEvidence extends EvidenceView {
  finding: number;
}

/** A place to highlight in a request or a response. */
export interface Highlighted extends Partial<EvidenceView> {
  path: string;
  /** Whether the address points at this very place. */
  focused?: boolean;
}

/** What a tab draws. */
export interface TabContext {
  detail: DetailView;
  focus: Focus | null;
  /** The chosen call of each side that has one. */
  calls: CallView[];
  alignment: AlignmentView;
  inProgress?: boolean;
}
