/** `guardTools`, and where each framework keeps a tool's code. */

import type { ReplayClass } from "./protocol.js";
import { type AnyFunction, type CallingConvention, guard, isGuarded } from "./replayable.js";
import { isPlainObject } from "./values.js";

export interface GuardToolsOptions {
  /** By tool name. A tool that is not listed is `side_effecting`. */
  replayClasses?: Record<string, ReplayClass>;
}

type FrameworkTool = Record<string, unknown>;

interface EntryPoint extends CallingConvention {
  method: string;
}

/**
 * Guards every tool of the Vercel AI SDK, Mastra, LangChain.js or OpenAI Agents in a record or an array.
 *
 * The tools are changed in place and returned, so that no unguarded copy is left for the framework to call. A tool with
 * no code of its own, such as one that runs at the provider, stays as it is.
 */
export function guardTools<Tools extends object>(tools: Tools, options: GuardToolsOptions = {}): Tools {
  for (const [key, tool] of Object.entries(tools) as [string, FrameworkTool][]) {
    if (typeof tool !== "object" || tool === null) {
      throw new TypeError("guardTools takes a record or an array of tools. Guard a lone function with replayable.");
    }
    const entry = entryPoint(tool);
    if (!entry || isGuarded(tool[entry.method]) || isGuarded(tool.func)) continue;
    // The Vercel AI SDK and Mastra show the model a tool's key, and the others its own name.
    const name = entry.method === "execute" && !Array.isArray(tools) ? key : (tool.name ?? tool.id);
    if (typeof name !== "string") {
      throw new TypeError(`Tool ${key} has no name. Give guardTools a record: { search: tool({ ... }) }.`);
    }
    const { replayClasses = {} } = options;
    const replayClass = Object.hasOwn(replayClasses, name) ? replayClasses[name] : undefined;
    tool[entry.method] = guard(name, tool[entry.method] as AnyFunction, { replayClass }, entry);
  }
  return tools;
}

function entryPoint(tool: FrameworkTool): EntryPoint | undefined {
  if (typeof tool.execute === "function") {
    return { method: "execute", awaited: true, arguments: ([input]) => modelArguments(withoutMastraContext(input)) };
  }
  if (typeof tool._call === "function") {
    // LangChain.js. A trace holds no artifact, since the model never sees one.
    const result = tool.responseFormat === "content_and_artifact" ? (value: unknown) => [value, undefined] : undefined;
    return { method: "_call", awaited: true, arguments: ([input]) => modelArguments(input), result };
  }
  if (tool.type === "function" && typeof tool.invoke === "function") {
    // OpenAI Agents. Its tools parse their own input, and turn their errors into text.
    return { method: "invoke", awaited: true, arguments: ([, input]) => parsedArguments(input), returnsErrors: true };
  }
  return undefined;
}

/** Before version 1, Mastra passes the model's arguments as `context`, beside its own objects. */
function withoutMastraContext(input: unknown): unknown {
  return isPlainObject(input) && "context" in input && "runtimeContext" in input ? input.context : input;
}

function modelArguments(input: unknown): Record<string, unknown> {
  return isPlainObject(input) ? input : { input };
}

function parsedArguments(input: unknown): Record<string, unknown> {
  try {
    return modelArguments(JSON.parse(String(input)));
  } catch {
    return {};
  }
}
