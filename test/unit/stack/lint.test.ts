// Every example, as checkers that are not ours see it.
import { execFileSync } from "node:child_process";
import { globSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Production } from "../../../examples/company/production.ts";
import { loadConfig, OutboardStack } from "../../../infra/index.ts";
import { WITHOUT_FUNCTION_URLS } from "../../../infra/limits.ts";
import { packagePath } from "../../../infra/root.ts";
import { cfnLint } from "../../../infra/toolchain/tools.mjs";
import { lint, synth } from "../../support/synth.ts";

test("cfn-lint finds nothing in any example or in the remote construct, and does find a mistake", async () => {
  const files = globSync(["examples/*/outboard.yaml", "docs/examples/*.outboard.yaml"], { cwd: packagePath() });
  const stacks = files.flatMap(
    (file) => synth((app) => new OutboardStack(app, { config: loadConfig(packagePath(file)) })).stacks,
  );
  const company = synth((app) => new Production(app, "Production"), { nag: true });
  expect([files.length > 5, company.stacks.length, company.violations]).toEqual([true, 4, []]);

  const broken = structuredClone(company.templates["Production-shop"]);
  Object.values(broken.Resources).find(({ Type }) => Type === "AWS::CloudWatch::Alarm").Properties.Treshold = 1;
  const brokenFile = `${company.stacks[0].templateFullPath}.broken.json`;
  writeFileSync(brokenFile, JSON.stringify(broken));
  const templates = [...stacks, ...company.stacks].map(({ templateFullPath }) => templateFullPath);
  expect(await lint([...templates, brokenFile], ["eu-west-1"])).toEqual([
    expect.stringMatching(/broken.json: E3002 .*Treshold/),
  ]);
});

test("the regions without function URLs are those whose schemas lack them", () => {
  const program = `import importlib; from cfnlint.helpers import REGIONS
print(*[r for r in REGIONS if "AWS::Lambda::Url" not in importlib.import_module("cfnlint.data.schemas.providers." + r.replace("-", "_")).types])`;
  const regions = execFileSync(cfnLint()[0], ["-W", "ignore", "-c", program], { encoding: "utf8" }).trim().split(" ");
  expect(regions.sort()).toEqual(WITHOUT_FUNCTION_URLS);
});
