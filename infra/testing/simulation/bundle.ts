// Compiles a function's real entry once, into code that each environment evaluates afresh.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { compileFunction } from "node:vm";
import { build, type Plugin } from "esbuild";
import { getOrCreate } from "../../../shared/collections.ts";
import type * as errors from "../../../shared/kube/errors.ts";
import type * as ports from "../../../shared/ports.ts";
import { packagePath } from "../../root.ts";
import { BUNDLE_OPTIONS } from "../../stack/bundle.ts";

/** An edit of the source, which must hold the text exactly once. */
export type Cut = [file: string, text: string, replacement: string];

/** What a bundle hands over before its entry is evaluated. */
export type Edges = typeof ports & typeof errors;

/** Takes the globals that it is to see in place of the real ones. */
export type Program = (scope: Record<string, unknown>) => void;

/** These are heavy, keep no state of ours and read no clock, or else they are replaced. */
const SHARED = ["@aws-sdk/*", "@smithy/*", "@aws-lambda-powertools/*", "@exodus/*", "undici", "zod", "js-yaml"];

const programs = new Map<string, Promise<Program>>();

export function compile(name: string, source: string, cuts: Cut[]): Promise<Program> {
  return getOrCreate(programs, JSON.stringify([source, cuts]), async (): Promise<Program> => {
    const { outputFiles } = await build({
      ...BUNDLE_OPTIONS,
      stdin: { contents: `import "simulation:edges";\n${source}`, resolveDir: packagePath() },
      external: SHARED,
      minifyWhitespace: false,
      minifySyntax: false,
      plugins: [edges, cutting(cuts)],
    });
    const code = `"use strict"; ${outputFiles[0]?.text}`;
    let compiled: ReturnType<typeof compileFunction> | undefined;
    return (scope) => {
      compiled ??= compileFunction(code, Object.keys(scope), { filename: `simulated-${name}.cjs` });
      compiled(...Object.values(scope));
    };
  });
}

const edges: Plugin = {
  name: "edges",
  setup({ onResolve, onLoad }) {
    const contents = `import * as ports from "./shared/ports.ts";
import * as errors from "./shared/kube/errors.ts";
__connect({ ...ports, ...errors });`;
    onResolve({ filter: /^simulation:/ }, ({ path }) => ({ path, namespace: "simulation" }));
    onLoad({ filter: /./, namespace: "simulation" }, () => ({ contents, resolveDir: packagePath() }));
  },
};

function cutting(cuts: Cut[]): Plugin {
  const edited = new Map<string, string>();
  for (const [file, text, replacement] of cuts) {
    const path = packagePath(file);
    const parts = (edited.get(path) ?? readFileSync(path, "utf8")).split(text);
    assert.equal(parts.length, 2, `${file} holds this exactly once: ${text}`);
    edited.set(path, parts.join(replacement));
  }
  return {
    name: "cuts",
    setup({ onLoad }) {
      for (const [path, contents] of edited)
        onLoad({ filter: new RegExp(`^${path.replace(/[^\w/]/g, "\\$&")}$`) }, () => ({ contents, loader: "ts" }));
    },
  };
}
