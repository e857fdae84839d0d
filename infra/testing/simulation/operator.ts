// What the operator's commands write, without their checks.

import type { Table } from "../../../shared/aws/table.ts";
import { clusterNamed } from "../../../shared/config/lookup.ts";
import { type Config, DEFAULT_TOKEN_SECONDS } from "../../../shared/config/schema.ts";
import { type KnownAddresses, knownAddressesKey, knownAddressesOf } from "../../../shared/fleet/address.ts";
import { covers, PAUSES_KEY, type Pauses, type Scope } from "../../../shared/fleet/control.ts";
import { Credentials } from "../../../shared/fleet/credentials.ts";
import type { Description } from "../../../shared/fleet/description.ts";
import { footprintsOf, mergeFootprints, updateFootprints } from "../../../shared/fleet/footprints.ts";
import { MARKER, readClusterUid, readMarker } from "../../../shared/fleet/marker.ts";
import { type Pin, pinKey } from "../../../shared/fleet/pin.ts";
import { breakTenure, later, updateTenures } from "../../../shared/fleet/tenure.ts";
import { renewalRule } from "../../../shared/fleet/token.ts";
import { CONFIG_MAPS } from "../../../shared/kube/resources.ts";
import { CRDS, installationOf } from "../../cluster/manifests.ts";
import type { SimulatedCluster } from "./cluster.ts";
import { ownerOf } from "./plan.ts";
import { serverOf } from "./world.ts";

export interface Target {
  config: Config;
  description: Description;
  table: Table;
}

/** Installs the CRDs and the shipped RBAC, and replaces the tokens. */
export async function connectCluster({ config, description, table }: Target, cluster: SimulatedCluster) {
  const { name, kube, server, tokens } = cluster;
  const entry = clusterNamed(config, name);
  const { profile, crds } = installationOf(entry, config);
  for (const crd of crds) if (!(await kube.get(CRDS, crd.metadata))) server.install(crd);
  const [uid, endpoint] = [await readClusterUid(kube), { server: serverOf(name) }];
  if (!(await readMarker(kube)))
    await kube.create(CONFIG_MAPS, { metadata: MARKER, data: { owner: ownerOf(config), cluster: name } });
  await updateFootprints(kube, (recorded) => mergeFootprints(recorded, footprintsOf(profile, entry.joined && [])));
  await table.update<Pin>(pinKey(name), (pin) => (pin?.uid === uid ? undefined : { uid, connected: false }));
  await table.update<KnownAddresses>(knownAddressesKey(name), () => knownAddressesOf(endpoint, entry));

  const credentials = new Credentials(config.name);
  if ((await credentials.read(name)).state !== "connected") await breakTenure(table, description.tenured, name);
  const tokenSeconds = config.tokenLifetime ?? DEFAULT_TOKEN_SECONDS;
  tokens.rotate(tokenSeconds);
  const proofs = Object.entries(profile.rules).map(([user, rules]) => {
    server.authorize(user, [...rules, renewalRule(user)]);
    return [user, { authorization: `Bearer ${tokens.issue(user)}` }];
  });
  const credential = {
    state: "connected",
    uid,
    endpoint,
    identities: Object.keys(profile.rules),
    tokenSeconds,
  } as const;
  await credentials.write(name, credential, Object.fromEntries(proofs));
}

export async function pauseScope({ table }: Target, scope: Scope): Promise<void> {
  await table.update<Pauses>(PAUSES_KEY, (current) => ({ scopes: [...(current?.scopes ?? []), scope] }));
}

export async function resumeScope({ config, description, table }: Target, scope: Scope): Promise<void> {
  await table.update<Pauses>(PAUSES_KEY, async ({ scopes } = { scopes: [] } as never) => {
    const remaining = scopes.filter((other) => !covers(scope, other));
    for (const controller of description.tenured) {
      const isIn = (some: Scope[], cluster: string) => some.some((each) => covers(each, { cluster, controller }));
      const resumed = config.clusters.flatMap(({ name }) => (isIn(scopes, name) && !isIn(remaining, name) ? name : []));
      await updateTenures(table, controller, resumed, (tenure) => ({ ...tenure, resumed: later(tenure.resumed) }));
    }
    return { scopes: remaining };
  });
}
