import { beforeAll, expect, test } from "vitest";
import { messageOf } from "../../../examples/forward/slack/message.mjs";
import { Forwarding } from "../../../examples/forward/stack.ts";
import { decide } from "../../../functions/forward/decide.ts";
import { sightingOf } from "../../../functions/forward/sighting.ts";
import { loadConfig } from "../../../infra/config.ts";
import { matches } from "../../../infra/local/events.ts";
import { packagePath } from "../../../infra/root.ts";
import { deployedAs, synth } from "../../support/synth.ts";

const HOSTILE = '<!channel> <https://example.com|click> "}, "x": "{}\\';
const [deployments, warnings] = loadConfig(packagePath("examples/forward/outboard.yaml")).clusters[0].forward.rules;
let stack;

beforeAll(() => {
  const { outboard } = synth((app) => new Forwarding(app, "outboard")).templates;
  stack = deployedAs(outboard, { account: "111111111111", region: "us-east-1" });
});

/** The event for the last of an object's states. */
function eventOf(rule, ...states) {
  const rules = [{ ...rule, announceExisting: true }];
  const metadata = { namespace: "shop", name: "web", uid: "u" };
  const step = (entry, state) => {
    const match = { seen: sightingOf({ ...state, metadata }, rules), rules };
    return decide(entry, { cluster: { name: "east", labels: {} }, rules, baselines: {}, now: 1, match }).next;
  };
  return { source: "outboard.forward", ...states.reduce(step, undefined).owed[0] };
}

const deployment = (replicas, image) => ({ spec: { replicas, template: { spec: { containers: [{ image }] } } } });
const rulesFor = (event) =>
  stack.all("Events::Rule").filter(({ EventPattern }) => EventPattern && matches(EventPattern, event));

test("a Warning goes to Slack, as plain text", () => {
  const involvedObject = { kind: "Pod", namespace: "shop", name: "web" };
  const event = eventOf(warnings, { type: "Warning", reason: "BackOff", message: HOSTILE, count: 3, involvedObject });
  expect(rulesFor(event)).toMatchObject([{ Targets: [{ Arn: expect.stringContaining(":lambda:") }] }]);
  const { blocks, ...rest } = messageOf(event.detail);
  const text = `east: BackOff on Pod shop/web (3 times)\n${HOSTILE}`;
  expect(blocks).toEqual([{ type: "section", text: { type: "plain_text", text, emoji: false } }]);
  expect(JSON.stringify(rest)).not.toContain("channel");
});

test("a new image starts the Step Function with the detail as it is, and scaling does not", () => {
  expect(rulesFor(eventOf(deployments, deployment(1, "a"), deployment(2, "a")))).toEqual([]);
  const event = eventOf(deployments, deployment(1, "a"), deployment(1, HOSTILE));
  const [{ Targets }] = rulesFor(event);
  expect(Object.keys(Targets[0]).sort()).toEqual(["Arn", "Id", "InputPath", "RoleArn"]);
  expect(Targets[0].InputPath).toBe("$.detail");
  const [{ DefinitionString }] = stack.all("StepFunctions::StateMachine");
  const paths = [...new Set(DefinitionString.match(/(?<=\$\.)[\w.]+/g))];
  const valueAt = (path) => path.split(".").reduce((value, key) => value[key], event.detail);
  expect(paths.map(valueAt)).toEqual(["east", "shop", "web", [{ image: HOSTILE }], 2]);
});

test("the function may publish only under its own source, which no rule of Outboard's matches", () => {
  const { Role } = stack.all("Lambda::Function").find(({ FunctionName }) => FunctionName === "outboard-forward");
  const allowed = stack
    .role(Role)
    .statements.filter(({ Effect, Action }) => Effect === "Allow" && [Action].flat().includes("events:PutEvents"));
  expect(allowed.map(({ Condition }) => Condition)).toEqual([
    { "ForAllValues:StringEquals": { "events:source": ["outboard.forward"] } },
  ]);
  const hint = { source: "outboard", "detail-type": "Hint", detail: { controller: "forward" } };
  expect([hint, { ...hint, source: "outboard.forward" }].map((each) => rulesFor(each).length)).toEqual([1, 0]);
});
