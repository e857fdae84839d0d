// What connecting with the operator's file would take from the running deployment. All of this is pure.
import { profileOf, covers as selects } from "../infra/cluster/profile.ts";
import { clusterNamed } from "../shared/config/lookup.ts";
import type { Config } from "../shared/config/schema.ts";
import { type Description, type Profile, profileIn } from "../shared/fleet/description.ts";
import type { Right } from "../shared/fleet/probe.ts";
import { describeRights, rightsIn } from "../shared/fleet/probe.ts";

export function lossesIn(name: string, file: Config, deployed: Description): string[] {
  const granted = profileOf(clusterNamed(file, name), file);
  const needed: Pick<Profile, "rules" | "reviewed"> = profileIn(deployed, name) ?? granted;
  const rights = Object.entries(needed.rules).flatMap(([identity, rules]) => {
    const kept = granted.rules[identity]?.flatMap(rightsIn) ?? [];
    return rules.flatMap(rightsIn).filter((right) => !kept.some((other) => covers(other, right)));
  });
  const reviewed = needed.reviewed
    .filter((narrow) => !granted.reviewed.some((wide) => selects(wide, narrow)))
    .map(({ resource }) => resource.plural);
  return [
    ...(rights.length > 0 ? [`the right to ${describeRights(rights)}`] : []),
    ...(reviewed.length > 0 ? [`the webhook's calls for ${reviewed.join(", ")}`] : []),
    ...(eksOf(name, file) === eksOf(name, deployed.config) ? [] : ["the way that functions sign in"]),
  ];
}

function eksOf(name: string, config: Config): string | undefined {
  const { eks, region } = clusterNamed(config, name);
  return eks && `${eks} ${region}`;
}

function covers(wide: Right, narrow: Right): boolean {
  const named = (field: "group" | "resource" | "verb") => wide[field] === "*" || wide[field] === narrow[field];
  const within = (field: "namespace" | "name") => (wide[field] ?? narrow[field]) === narrow[field];
  return (
    named("group") &&
    named("resource") &&
    named("verb") &&
    wide.subresource === narrow.subresource &&
    within("namespace") &&
    within("name")
  );
}
