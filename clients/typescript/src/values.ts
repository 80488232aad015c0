/** Conversion between a tool's own values and the JSON or text of a trace. */

import type { Instruction } from "./protocol.js";

const UNKNOWN = "<not JSON>"; // the gateway takes it as equal to anything
const DEEPEST = 32;

/** Converts any value to JSON values. It never throws, unlike JSON.stringify on a cycle or a BigInt. */
export function asJson(value: unknown, enclosing: readonly unknown[] = []): unknown {
  if (value === undefined || value === null) return null;
  if (typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value))) return String(value);
  if (typeof value === "function" || typeof value === "symbol") return UNKNOWN;
  if (typeof value !== "object") return value;
  if (enclosing.includes(value) || enclosing.length > DEEPEST) return UNKNOWN;
  const inner = (item: unknown) => asJson(item, [...enclosing, value]);
  if ("toJSON" in value && typeof value.toJSON === "function") return inner(value.toJSON());
  if (Array.isArray(value) || value instanceof Set) return [...value].map(inner);
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  return Object.fromEntries(entries.filter(([, item]) => item !== undefined).map(([key, item]) => [key, inner(item)]));
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/** A tool takes the model's arguments as its first parameter. Any other function's are named by their position. */
export function argumentsByName(args: readonly unknown[]): Record<string, unknown> {
  if (isPlainObject(args[0])) return args[0];
  return Object.fromEntries(args.map((value, position) => [`arg${position}`, value]));
}

/** The default reading of a recorded result: a JSON object or array is parsed, and anything else stays text. */
export function recordedValue({ text, raw, documents }: Instruction): unknown {
  if (documents)
    return documents.map(({ content, id, ...rest }) => ({ ...rest, id: id ?? undefined, pageContent: content }));
  const own = raw ?? text;
  try {
    const value: unknown = JSON.parse(own);
    return typeof value === "object" && value !== null ? value : own;
  } catch {
    return own;
  }
}
