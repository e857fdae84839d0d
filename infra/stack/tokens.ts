// Keeps CDK tokens out of the functions' files, where they would be meaningless text.
import { Stack, Tokenization } from "aws-cdk-lib";
import type { Construct } from "constructs";
import { placeholderOf, variableOf } from "../../shared/config/tokens.ts";
import { UsageError } from "../../shared/errors.ts";

/** A function's environment holds 4 KB in all. */
const MAX_TOKENS = 16;
/** What is left of a token that some code has cut or re-cased, and a list's or a number's. */
const REMAINS = /[$#]\{token\[|-1\.8\d+e\+289/i;

/** The tokens in one function's files. They are numbered as they come, so that the asset's hash is the same each time. */
export class DeferredValues {
  readonly #stack: Stack;
  readonly #tokens: string[] = [];

  constructor(scope: Construct) {
    this.#stack = Stack.of(scope);
  }

  hide(json: string): string {
    const hidden = json.replace(/\$\{Token\[[\w.-]+\]\}/g, (token) => placeholderOf(this.#indexOf(token)));
    const at = hidden.search(REMAINS);
    if (at < 0) return hidden;
    const near = hidden.slice(Math.max(0, at - 60), at + 30);
    throw new UsageError(
      `the configuration has a CDK token that cannot reach a function; give the value itself: ${near}`,
    );
  }

  get environment(): Record<string, string> {
    return Object.fromEntries(this.#tokens.map((token, i) => [variableOf(i), token]));
  }

  #indexOf(token: string): number {
    if (this.#tokens.includes(token)) return this.#tokens.indexOf(token);
    const { firstToken } = Tokenization.reverseString(token);
    const isSecret = firstToken && "unsafeUnwrap" in firstToken;
    if (isSecret || /\{\{resolve:(secretsmanager|ssm-secure):/.test(JSON.stringify(this.#stack.resolve(token)))) {
      throw new UsageError(
        "the configuration has a secret's value, which every function and operator could read; give the secret's ARN",
      );
    }
    if (this.#tokens.length === MAX_TOKENS) {
      throw new UsageError(
        `the configuration has more than ${MAX_TOKENS} different CDK tokens, which do not fit in a function's ` +
          "environment; give some of the values themselves",
      );
    }
    return this.#tokens.push(token) - 1;
  }
}
