// Builds a controller's function with safeguards cut out of the source. A cut that no longer fits is an error.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { packagePath } from "../../infra/root.ts";
import { BUNDLE_OPTIONS, entryOf } from "../../infra/stack/bundle.ts";
import { kebab } from "../../shared/names.ts";

export type Cut = [file: string, text: string, replacement: string];

/** By the safeguard that each takes away. `npm test` checks that they all still fit. */
export const CUTS: Record<string, Cut[]> = {
  "the write condition": [
    [
      "shared/aws/table.ts",
      'return "put" in write ?',
      'delete target.ConditionExpression; delete target.ExpressionAttributeValues; return "put" in write ?',
    ],
  ],
  "the patch's fence": [
    ["functions/pod-cidrs/allocate.ts", "uid: node.uid, resourceVersion: node.version, annotations", "annotations"],
  ],
  "the adoption gate": [
    ["functions/pod-cidrs/adoption.ts", "isAdopted(ledger.network, cluster.name, marker.epoch)", "true"],
    ["functions/pod-cidrs/allocate.ts", "blockers.length > 0", "false"],
  ],
  "the grace period": [["functions/cloud-nodes/plan.ts", "left > 0 ?", "false ?"]],
  "the proof that the instance was ever here": [
    ["functions/cloud-nodes/pass.ts", "if (wasSeen && (await", "if ((await"],
  ],
  "the check of a route's range": [
    [
      "functions/routes/ranges.ts",
      "const block = parseCidr(cidr);",
      "if (cidr) return { range: cidr }; const block = parseCidr(cidr);",
    ],
  ],
  "the lease": [["shared/engine/leases.ts", "if (rival === undefined) return undefined;", "return undefined;"]],
  "the check of a slice's manager": [
    ["functions/service-exports/resources.ts", "metadata.labels?.[MANAGED_BY] === MANAGER ||", "true ||"],
  ],
  "the wake-up after a release": [["functions/pod-cidrs/reconcile.ts", "await wakePeers(context);", ";"]],
};

/** For `beforeStart`. */
export async function sabotage({ functions }, config, name: string, cuts: Cut[]) {
  const unused = new Set(cuts);
  function cut({ path }) {
    let contents = readFileSync(path, "utf8");
    for (const each of cuts.filter(([file]) => packagePath(file) === path)) {
      const [file, text, replacement] = each;
      assert.equal(contents.split(text).length, 2, `${file} holds this exactly once: ${text}`);
      contents = contents.replace(text, () => replacement);
      unused.delete(each);
    }
    return { contents, loader: "ts" };
  }
  const { source } = entryOf(controllersOf(config).find(({ controller }) => controller.name === name));
  const { outputFiles } = await build({
    ...BUNDLE_OPTIONS,
    stdin: { contents: source, resolveDir: packagePath() },
    plugins: [{ name: "sabotage", setup: ({ onLoad }) => onLoad({ filter: /\.ts$/ }, cut) }],
  });
  assert.deepEqual([...unused], [], `each cut is in the bundle of ${name}`);
  writeFileSync(join(functions.get(kebab(name)).spec.dir, "index.cjs"), outputFiles[0].text);
}
