// @ts-check
// The answers of the server. Every duration and age is in milliseconds, and every time in Unix milliseconds.

/**
 * @typedef {{kind: string, name: string, at?: string}} Ref
 * @typedef {{text: string, link?: Ref}} Label
 * @typedef {{age: number, changes: number, irrelevant: number, pushes: number, bytes: number,
 *   latency: Record<string, [p50: number, p90: number, p99: number] | undefined>}} Point
 * @typedef {{name: string, replica?: string, lag: number, latency: number, syncing?: boolean, stale?: boolean, absent?: boolean, problems?: string[]}} MeshNode
 * @typedef {{code: string, summary: string, names: Label[], total: number, nodes: boolean}} Problem
 * @typedef {{name: string, state: string, tone: string, note: string}} Member
 * @typedef {{nodes: Label[], nodeCount: number, type: string, resources: Label[], total: number, reason: string, time: number}} Rejection
 * @typedef {{code: string, object: Label, effect: string, fix: string, closed: boolean}} Finding
 * @typedef {{source: string, verdict: {tone: string, summary: string, problems: Problem[]}, notices: string[], answering: number, partial: boolean,
 *   replicas: Member[], clusters: Member[], addresses: number, policies: number, proxies: number, agents: number, readers: number,
 *   minute: Point, series: Point[], nodes: MeshNode[],
 *   rejections: Rejection[], rejectionCount: number, findings: Finding[], findingCount: number}} State
 */

/**
 * @typedef {{reason: string, tone: string, names: Label[], total: number}} Holdup
 * @typedef {{link: Ref, time: number, verb: string, manager: string, pushed: boolean, acks: number, took: number, owed: boolean, holdups: Holdup[]}} Change
 * @typedef {{changes: Change[], older: number, next: string, again: string, skipped: number, historySince: number, routineSince: number}} ChangePage
 * @typedef {{found: Ref[], total: number, near: boolean}} Matches
 */

/**
 * @typedef {{label: string, text: string, link?: Ref, names?: Label[], total?: number, time?: number, note?: string, tone?: string}} Row
 * @typedef {{title: string, rows?: Row[], lines?: {text: string, tone?: string}[], empty?: string}} Section
 */

export {};
