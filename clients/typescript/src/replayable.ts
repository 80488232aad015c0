/** `replayable`. Outside a replay it calls the function; inside one it asks the gateway what to do. */

import type { AsyncLocalStorage } from "node:async_hooks";
import { currentGateway, declare, type Instruction, REPLAY_CLASSES, type ReplayClass, send, stop } from "./protocol.js";
import { argumentsByName, asJson, recordedValue } from "./values.js";

// biome-ignore lint/suspicious/noExplicitAny: only `any` lets every function's own parameters through
export type AnyFunction = (...args: any[]) => unknown;

export interface ReplayableOptions {
  /** How safe it is to run the tool again. The default is `side_effecting`. */
  replayClass?: ReplayClass;
  /** The class to throw a recorded error as. The default is `RecordedToolError`. */
  raises?: new (
    message: string,
  ) => Error;
  /** Makes the function's value from the recorded text: `String`, `Number`, or a parser of your own. */
  revive?: (text: string) => unknown;
}

/** How a framework calls a tool, where that is not `tool(arguments)` giving a value or throwing. */
export interface CallingConvention {
  arguments?: (args: unknown[]) => Record<string, unknown>;
  /** Wraps a served value. */
  result?: (value: unknown) => unknown;
  /** The function gives the model a text in place of throwing. */
  returnsErrors?: boolean;
  /** The caller always awaits the result. */
  awaited?: boolean;
}

/** The error that a guard throws for a recorded error, unless `raises` names another class. */
export class RecordedToolError extends Error {}

const ACTIONS = ["run", "return", "substitute", "raise"];
const guardedFunctions = new WeakSet<AnyFunction>();
let runningCall: AsyncLocalStorage<number> | undefined;

/** Guards a tool. In a replay it gives the recorded result, and runs only where the user asked for that. */
export function replayable<F extends AnyFunction>(name: string, fn: F, options: ReplayableOptions = {}): F {
  if (typeof name !== "string" || !name || typeof fn !== "function") {
    throw new TypeError('replayable takes the tool\'s name and then its function: replayable("search", search).');
  }
  return guard(name, fn, options, {}) as F;
}

export function isGuarded(fn: unknown): boolean {
  return guardedFunctions.has(fn as AnyFunction);
}

export function guard(
  name: string,
  fn: AnyFunction,
  options: ReplayableOptions,
  convention: CallingConvention,
): AnyFunction {
  const replayClass = options.replayClass ?? "side_effecting";
  if (!REPLAY_CLASSES.includes(replayClass)) {
    throw new TypeError(`replayClass must be one of ${REPLAY_CLASSES.join(", ")}, not ${replayClass}.`);
  }
  const kind = Object.prototype.toString.call(fn).slice("[object ".length, -1);

  function guarded(this: unknown, ...args: unknown[]): unknown {
    const gateway = currentGateway();
    if (!gateway) return fn.apply(this, args);
    const named = asJson((convention.arguments ?? argumentsByName)(args));
    const call = new GuardedCall(gateway, { name, replay_class: replayClass, arguments: named }, options, convention);
    const code = () => fn.apply(this, args);
    if (kind === "AsyncGeneratorFunction") return call.asAsyncGenerator(code);
    if (kind === "GeneratorFunction") return call.asGenerator(code);
    return kind === "AsyncFunction" || convention.awaited ? (async () => call.outcome(code))() : call.outcome(code);
  }

  // Frameworks name a tool after its function, and count its parameters.
  Object.defineProperties(guarded, { name: { value: fn.name }, length: { value: fn.length } });
  guardedFunctions.add(guarded);
  declare(name, replayClass);
  return guarded;
}

/** One call of a guarded function inside a replay. Making it reports the call to the gateway. */
class GuardedCall {
  private readonly instruction: Instruction;
  private readonly running: AsyncLocalStorage<number>;

  constructor(
    private readonly gateway: string,
    call: object,
    private readonly options: ReplayableOptions,
    private readonly convention: CallingConvention,
  ) {
    runningCall ??= new (process.getBuiltinModule("node:async_hooks").AsyncLocalStorage)();
    this.running = runningCall;
    this.instruction = send(gateway, "call", { ...call, within: this.running.getStore() ?? null }) as Instruction;
    if (!ACTIONS.includes(this.instruction?.action))
      stop("The replay's gateway gave no instruction that is known here.");
  }

  outcome(code: () => unknown): unknown {
    return this.instruction.action === "run" ? this.run(code, (value) => value) : this.serve();
  }

  *asGenerator(code: () => unknown): Generator<unknown> {
    if (this.instruction.action !== "run") return yield this.serve();
    yield* this.run(() => [...(code() as Iterable<unknown>)], lastItem) as unknown[];
  }

  async *asAsyncGenerator(code: () => unknown): AsyncGenerator<unknown> {
    if (this.instruction.action !== "run") return yield this.serve();
    yield* (await this.run(() => collect(code() as AsyncIterable<unknown>), lastItem)) as unknown[];
  }

  private run(code: () => unknown, resultOf: (value: unknown) => unknown): unknown {
    const succeeded = (value: unknown) => {
      this.report("ran", { value: asJson(resultOf(value)) });
      return value;
    };
    const failed = (thrown: unknown) => {
      const error = thrown instanceof Error ? thrown : new Error(String(thrown));
      this.report("ran", { error: error.message || error.name, error_type: error.name });
      throw thrown;
    };
    let value: unknown;
    try {
      value = this.running.run(this.instruction.call, code);
    } catch (thrown) {
      return failed(thrown);
    }
    return isThenable(value) ? value.then(succeeded, failed) : succeeded(value);
  }

  private serve(): unknown {
    const { action, text, raw, seen } = this.instruction;
    if (action === "raise") {
      if (this.convention.returnsErrors) return seen ?? text;
      throw this.recordedError();
    }
    let value: unknown;
    try {
      value = this.options.revive ? this.options.revive(raw ?? text) : recordedValue(this.instruction);
    } catch (error) {
      if (action !== "substitute") {
        this.report("unfit", { reason: String(error) });
        stop(`The recorded result cannot be revived: ${error}`);
      }
      value = text;
    }
    return this.convention.result ? this.convention.result(value) : value;
  }

  private recordedError(): Error {
    const { text, error_type } = this.instruction;
    const { raises } = this.options;
    this.report("raised", { message: text, class_named: raises !== undefined });
    if (raises) return new raises(text);
    // Frameworks show the model `String(error)`, which starts with the name.
    return Object.assign(new RecordedToolError(text), { name: error_type ?? "Error" });
  }

  private report(topic: string, message: object): void {
    send(this.gateway, topic, { call: this.instruction.call, ...message });
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null)?.then === "function";
}

function lastItem(items: unknown): unknown {
  return (items as unknown[]).at(-1);
}

async function collect(items: AsyncIterable<unknown>): Promise<unknown[]> {
  const collected = [];
  for await (const item of items) collected.push(item);
  return collected;
}
