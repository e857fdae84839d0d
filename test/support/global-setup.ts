// Builds, once for all workers, what each would otherwise spend its time on.
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { packagePath } from "../../infra/root.ts";
import { buildBundles, entryOf, WATCHER_ENTRY, WEBHOOK_ENTRY } from "../../infra/stack/bundle.ts";
import { kebab } from "../../shared/names.ts";

export default async function ({ vitest }) {
  const isFull = !vitest.filenamePattern?.length;
  if (isFull) buildBundles([...controllersOf({}).map(entryOf), WATCHER_ENTRY, WEBHOOK_ENTRY]);
  const file = packagePath("node_modules/.cache/outboard", `cli-${process.pid}.mjs`);
  await bundleCli(file);
  process.env.OUTBOARD_TEST_CLI = file;
  return () => rmSync(file);
}

/**
 * Tests run hundreds of commands, and finding the CLI's 700 modules is most of the time that each takes. The tutorial's
 * and the package's tests run it unbundled.
 */
function bundleCli(outfile: string) {
  const hooks = controllersOf({}).flatMap(({ controller: { name, cli } }) =>
    cli ? `../functions/${kebab(name)}/${cli}` : [],
  );
  const table = hooks.map((path) => `${JSON.stringify(path)}: () => import(${JSON.stringify(path)})`).join();
  function inPlace({ path }) {
    const meta = { url: pathToFileURL(path).href, filename: path, dirname: dirname(path) };
    const contents = readFileSync(path, "utf8")
      .replace(/(?<!")import\.meta\.(url|filename|dirname)/g, (_, field) => JSON.stringify(meta[field]))
      .replace("import(ours)", `({ ${table} })[ours]()`);
    return { contents, loader: "ts" };
  }
  mkdirSync(dirname(outfile), { recursive: true });
  return build({
    entryPoints: [packagePath("cli/main.ts")],
    ...{ outfile, bundle: true, platform: "node", format: "esm", mainFields: ["module", "main"], logLevel: "error" },
    banner: { js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url);' },
    external: ["esbuild", "*/local-session.ts", "*/local/reload.ts", "../plan.ts"],
    plugins: [
      {
        name: "in place",
        setup: ({ onLoad }) =>
          onLoad({ filter: /\/(cli|infra)\/.*\.(ts|mjs)$/ }, (file) =>
            file.path.includes("/node_modules/") ? undefined : inPlace(file),
          ),
      },
    ],
  });
}
