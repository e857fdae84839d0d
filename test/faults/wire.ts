// Puts the local stack's AWS calls into the simulation's terms, so that one set of faults and one model of EC2 and
// Auto Scaling serve both. moto takes too long over hundreds of instances, and cannot lag or forget one.
import { type Call, json, refusal, type Service } from "../../infra/local/call.ts";
import { statusOf } from "../../infra/testing/simulation/aws/call.ts";

/** EC2's XML names are the SDK's with a small first letter, except for these. */
const EC2_NAMES = {
  AvailabilityZones: "availabilityZoneInfo",
  Events: "eventsSet",
  InstanceStatuses: "instanceStatusSet",
  Instances: "instancesSet",
  Ipv6Addresses: "ipv6AddressesSet",
  NetworkInterfaces: "networkInterfaceSet",
  PrivateIpAddresses: "privateIpAddressesSet",
  Reservations: "reservationSet",
  Routes: "routeSet",
  RouteTables: "routeTableSet",
  Tags: "tagSet",
};

/** `modelsIn` gives a region's models by service. `hook` is as the simulation's `intercept`. */
export async function serve(call: Call, forward: Service, modelsIn, hook) {
  const { service, operation } = call;
  if (service === "sts") return forward(call);
  const model = modelsIn(call.region)[service];
  const input = model ? inputOf(call.input) : call.input;
  async function pass({ input: actual }) {
    if (model) return model.operations[operation](actual);
    const reply = await forward(actual === input ? call : { ...call, input: actual, body: JSON.stringify(actual) });
    if (reply.status >= 300) throw Object.assign(new Error("refused"), { reply });
    return JSON.parse(reply.body || "{}");
  }
  try {
    const output = await hook({ ...call, input }, pass);
    if (!model) return json(output);
    const named = operation === "DescribeInstanceTopology" ? { InstanceSet: output.Instances } : output;
    const content = service === "ec2" ? ec2Xml(named) : element(`${operation}Result`, queryXml(output));
    return { status: 200, body: element(`${operation}Response`, content) };
  } catch (error) {
    const { reply, name, message, CancellationReasons } = error;
    if (reply) return reply;
    if (statusOf(error) === undefined) throw error;
    return CancellationReasons
      ? json({ __type: name, CancellationReasons }, 400)
      : refusal(call, name, message, statusOf(error));
  }
}

/** From form fields such as `Filter.1.Value.2` to the SDK's input. */
function inputOf(fields: object) {
  const input = {};
  for (const [field, text] of Object.entries(fields)) {
    const plural = field.replaceAll(".member.", ".").replace(/(?<!s)(?=\.\d)/g, "s");
    const path = plural.split(".").map((part) => (/^\d+$/.test(part) ? Number(part) - 1 : part));
    let parent = input;
    for (const [i, part] of path.slice(0, -1).entries()) {
      parent[part] ??= typeof path[i + 1] === "number" ? [] : {};
      parent = parent[part];
    }
    parent[path.at(-1)] = { true: true, false: false }[text] ?? text;
  }
  return input;
}

const element = (name: string, content: string) => `<${name}>${content}</${name}>`;

function xmlWith(item: string, nameOf: (key: string, value: unknown) => string) {
  return function xml(value): string {
    if (value instanceof Date) return value.toISOString();
    if (Array.isArray(value)) return value.map((each) => element(item, xml(each))).join("");
    if (typeof value !== "object") return String(value);
    const fields = Object.entries(value).filter(([, each]) => each !== undefined);
    return fields.map(([key, each]) => element(nameOf(key, each), xml(each))).join("");
  };
}

const queryXml = xmlWith("member", (key) => key);
const ec2Xml = xmlWith("item", (key, value) =>
  key === "State" && typeof value === "object"
    ? "instanceState"
    : (EC2_NAMES[key] ?? key[0].toLowerCase() + key.slice(1)),
);
