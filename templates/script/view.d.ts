// The page's data, as analysis/report/html/view.py defines and documents it. A test holds the two to the same fields.
// A field that has a default there is optional here, because defaults are not written.

export type Ranges = number[];
export type PageText = string | Ranges | number;

export interface AttachmentView {
  kind: string;
  path: string;
  facts: string;
  name: PageText;
  data?: PageText;
}

export interface BlockView {
  kind: string;
  label: string;
  path?: string;
  name?: string;
  text?: PageText;
  code?: boolean;
  call_id?: string;
  call_arguments?: PageText;
  tags?: string[];
  attachments?: AttachmentView[];
  citations?: PageText[];
}

export interface RowView {
  blocks: (BlockView | null)[];
  differs?: boolean;
  notes?: string[];
  diff?: [change: string, length: number][];
}

export interface SectionView {
  kind: "system" | "history" | "input" | "answer" | "settings" | "tools";
  rows: Ranges;
  folded?: boolean;
  earlier?: number;
}

export interface AlignmentView {
  calls: (number | null)[];
  responses: (number | null)[];
  sections: SectionView[];
}

export interface TextVersionView {
  source: string;
  length?: number;
  event?: number;
  text?: PageText;
  differs_at?: number;
}

export interface StreamedTextView {
  channel: string;
  path: string;
  versions: TextVersionView[];
}

export interface EventRunView {
  type: string;
  position: number;
  times: (number | null)[];
  data: (PageText | null)[];
  is_delta?: boolean;
  about?: string;
  event_name?: string;
}

export interface HttpMessageView {
  headers: PageText;
  size: number;
  body?: PageText;
  clipped?: boolean;
}

export interface CallView {
  side: number;
  number: number;
  method: string;
  path: string;
  url: PageText;
  status: number | null;
  outcome: string;
  failed: boolean;
  facts: [title: string, value: string][];
  request: HttpMessageView;
  response: HttpMessageView;
  model?: string;
  test?: string;
  call_site?: string;
  chained_by?: string;
  past_unknown?: boolean;
  headers_ms?: number;
  first_token_ms?: number;
  total_ms?: number;
  failure?: PageText;
  gaps?: string[];
  framing_errors?: [position: number, kind: string, excerpt: PageText][];
  runs?: EventRunView[];
  texts?: StreamedTextView[];
  curl?: PageText;
}

export interface EvidenceView {
  side: number;
  number: number;
  place: string;
  path: string;
  where: string;
  value: string;
  absent?: boolean;
  missing_event?: boolean;
  event?: number;
}

export interface HitView {
  finding: number;
  message: string;
  evidence: EvidenceView[];
}

export interface DetailView {
  calls: CallView[][];
  alignments: AlignmentView[];
  hits: HitView[];
}

export interface TurnView {
  conversation: number;
  calls: number[][];
  title: string;
  outcome: string;
  findings: number[];
  model?: string;
  failed?: boolean;
  differs?: boolean;
  unpaired?: boolean;
  streamed?: boolean;
  ms?: number;
  tokens?: number;
  matched_by?: string;
  follows?: string;
  tests?: string[];
  call_sites?: string[];
  answer_change?: number;
  in_progress?: boolean;
  unchecked?: boolean;
  detail?: DetailView;
}

export interface FindingView {
  rule: string;
  title: string;
  severity: string;
  message: string;
  status?: string;
}

export interface SideView {
  key: string;
  label: string;
  show: string;
}

export interface CellView {
  label: string;
  calls: string[];
  evidence: EvidenceView[];
}

export interface PageView {
  sides: SideView[];
  findings: Record<number, FindingView>;
  cells: Record<string, CellView>;
  turns: TurnView[];
  rows: RowView[];
  histories: SectionView[];
  pieces: string[];
  unlisted: number;
  content: boolean;
  start: string | null;
  is_sample?: boolean;
  live?: boolean;
  recording?: boolean;
}

export interface LoadedTurnView {
  detail: DetailView;
  rows: RowView[];
  histories: SectionView[];
}

export interface SummaryView {
  title: string;
  verdict: string;
  cells: Record<string, CellView>;
}

export interface UpdateView {
  version: number;
  more: boolean;
  turns: TurnView[];
  removed: string[];
  findings: Record<number, FindingView>;
  status: string;
  recording: boolean;
  summary?: SummaryView;
}
