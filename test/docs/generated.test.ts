// The parts of the manual that are made from the code. `npm test -- test/docs -u` rewrites them.
import { expect, test } from "vitest";
import { z } from "zod";
import { controllerCommands } from "../../cli/commands/controllers.ts";
import { createProgram } from "../../cli/program.ts";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { OutboardStack } from "../../infra/index.ts";
import { packagePath } from "../../infra/root.ts";
import { about, flag, formatDuration, section, withDefault } from "../../shared/config/fields.ts";
import { configSchema } from "../../shared/config/schema.ts";
import { kebab } from "../../shared/names.ts";
import { fleetOf } from "../support/fleet.ts";
import { deployedAs, synth } from "../support/synth.ts";
import { drawDashboard } from "./dashboard.ts";
import { expectGenerated, table } from "./markdown.ts";

const builtIn = controllersOf({}).flatMap(({ controller }) => (controller.settings ? controller : []));
const dryRun = about(withDefault(flag(), false), "Logs each write, and makes none");
const schema = configSchema(builtIn, ({ settings }) => section({ ...shapeOf(settings), dryRun }));

function shapeOf({ def }) {
  // A list's items get rows if they are described.
  const items = def.element && shapeOf(def.element);
  if (items) return Object.values(items).some((field) => z.globalRegistry.has(field)) ? items : undefined;
  const inner = def.innerType ?? def.out;
  return def.shape ?? (inner && shapeOf(inner));
}

const itemOf = ({ def }) => (def.element ? shapeOf(def.element) : itemOf(def.innerType ?? def.out));

test("the JSON Schema is the loader's", async () => {
  // The loader also takes a bare key for a mapping, a joined string for a list, and quoted numbers and flags.
  const also = { object: "null", array: "string", integer: "string", boolean: "string" };
  const published = z.toJSONSchema(schema, {
    io: "input",
    target: "draft-7",
    override({ jsonSchema: each }) {
      if (also[each.type] && each.items?.properties === undefined) each.type = [each.type, also[each.type]];
      delete each.absent;
    },
  });
  published.patternProperties = { "^x-": {} };
  // A controller of one's own brings a key that this schema cannot know.
  for (const scope of [published, published.properties.clusters.items, published.properties.groups.items])
    scope.additionalProperties = { type: ["object", "null"] };
  published.properties.concurrency.additionalProperties = published.properties.concurrency.properties.clusters;
  await expect(`${JSON.stringify(published, undefined, 2)}\n`).toMatchFileSnapshot(
    packagePath("docs/outboard.schema.json"),
  );
});

function defaultOf({ def: { type, defaultValue, innerType } }) {
  if (type !== "default") return type === "optional" ? "none" : "required";
  if (Array.isArray(defaultValue)) return defaultValue.length > 0 ? `\`[${defaultValue.join(", ")}]\`` : "none";
  const isDuration = typeof defaultValue === "number" && !innerType.safeParse(defaultValue).success;
  return `\`${isDuration ? formatDuration(defaultValue) : defaultValue}\``;
}

function rowsOf(shape, prefix = "") {
  return Object.entries(shape).flatMap(([key, field]) => {
    const { description, absent } = z.globalRegistry.get(field) ?? {};
    const inner = absent ? undefined : shapeOf(field);
    expect(description ?? inner, `${prefix}${key} is described`).toBeDefined();
    const own = description ? [[`\`${prefix}${key}\``, absent ?? defaultOf(field), description]] : [];
    return [...own, ...rowsOf(inner ?? {}, `${prefix}${key}.`)];
  });
}

test("the configuration reference has every key", async () => {
  const { clusters, groups, ...top } = shapeOf(schema);
  const keys = (shape) => {
    const own = Object.entries(shape).filter(([key]) => !builtIn.some(({ name }) => name === key));
    return table(["Key", "Default", "Meaning"], rowsOf(Object.fromEntries(own)));
  };
  const sections = builtIn.map(({ name, title, scope, settings }) =>
    [
      `## ${name}`,
      `[${title}](../controllers/${kebab(name)}.md). Its key goes ${scope === "fleet" ? "at the top level" : "in a cluster or a group"}.`,
      keys(shapeOf(settings)),
    ].join("\n\n"),
  );
  const parts = [
    "## Top level",
    keys(top),
    "## A cluster",
    keys(itemOf(clusters)),
    "## A group",
    keys(itemOf(groups)),
    ...sections,
  ];
  await expectGenerated("docs/reference/configuration.md", parts.join("\n\n"));
});

test("the command reference has every command and option", async () => {
  const program = createProgram();
  await controllerCommands(program, {});
  const sentence = (text) => text.replace(/^./, (letter) => letter.toUpperCase());
  const options = (command) => {
    const helper = command.createHelp();
    const rows = [
      ...helper.visibleArguments(command).map((each) => [each.name().toUpperCase(), helper.argumentDescription(each)]),
      ...command.options.map((each) => [
        each.flags,
        helper.optionDescription(each) + (each.mandatory ? " (required)" : ""),
      ]),
    ].map(([term, meaning]) => [`\`${term}\``, sentence(meaning)]);
    return rows.length > 0 ? [table(["Argument or option", "Meaning"], rows)] : [];
  };
  const parts = program.commands.flatMap((command) => [
    `## ${command.name()}`,
    `${sentence(command.description())}.`,
    ...options(command),
  ]);
  await expectGenerated("docs/reference/commands.md", ["## Every command", ...options(program), ...parts].join("\n\n"));
});

test("the picture of the dashboard is the template's", async () => {
  const { outboard } = synth((app) => new OutboardStack(app, { config: fleetOf(2) })).templates;
  const [{ DashboardBody }] = deployedAs(outboard, { account: "111111111111", region: "us-east-1" }).all(
    "CloudWatch::Dashboard",
  );
  await expect(drawDashboard(JSON.parse(DashboardBody).widgets)).toMatchFileSnapshot(
    packagePath("docs/reference/dashboard.svg"),
  );
});
