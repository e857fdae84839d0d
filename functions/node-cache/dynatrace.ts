// Tells Dynatrace that a monitored host is going away on purpose.

import { getOrCreate } from "../../shared/collections.ts";
import { CONFIG_MAPS, type Context, type KubeClient, messageOf } from "../../shared/sdk.ts";
import { type Access, baseUrl, entityOf, type Host, listHosts, markForTermination } from "./dynatrace-api.ts";
import { type DynaKube, dynaKubes, type Owner, ownersIn } from "./facts.ts";
import { once, readSecret, type Sender } from "./sender.ts";
import { settingsOf } from "./settings.ts";

/** This API does not take platform tokens. */
const PLATFORM_TOKEN = "dt0s16";

/** A cluster's DynaKubes, read at most once for a batch. */
export class Monitoring {
  readonly all: () => Promise<DynaKube[]>;
  readonly owners: () => Promise<Map<string, Owner>>;
  /** Empty if they cannot be read, so that the cache and the other destinations carry on. */
  readonly ownersIfKnown: () => Promise<Map<string, Owner>>;

  constructor({ kube, cluster, log }: Context) {
    const settings = settingsOf(cluster)?.dynatrace;
    this.all = once(async () => (settings ? kube.list(dynaKubes(settings), { namespace: settings.namespace }) : []));
    this.owners = once(async () => ownersIn(await this.all()));
    this.ownersIfKnown = once(() =>
      this.owners().catch((error: unknown) => {
        log.warn("could not list DynaKubes", { error: messageOf(error) });
        return new Map();
      }),
    );
  }
}

export function dynatraceSender({ kube, log }: Context, monitoring: Monitoring): Sender {
  const environments = new Map<DynaKube, Promise<{ access: Access; hosts: Host[] | undefined } | undefined>>();

  return async (entry, notice, signal) => {
    const skip = (why: string) => {
      log.info("nothing to tell Dynatrace", { object: entry.name, why });
      return false;
    };
    const listed = (await monitoring.owners()).get(entry.name);
    const [name, ip] = [entry.dynakube ?? listed?.dynakube, entry.dynakubeIp ?? listed?.ip];
    const dynakube = (await monitoring.all()).find(({ metadata }) => metadata.name === name);
    if (!dynakube) return skip(name ? "its DynaKube is gone" : "no DynaKube monitors the Node");
    if (!ip && (entry.gone !== undefined || !listed)) return skip("its DynaKube never gave it an IP");
    if (!ip) throw new Error(`DynaKube ${name} gives the Node no IP yet`);

    const environment = await getOrCreate(environments, dynakube, async () => {
      const access = await accessOf(kube, dynakube);
      return access.token.startsWith(PLATFORM_TOKEN) ? undefined : { access, hosts: await listHosts(access, signal) };
    });
    if (!environment) return skip("its DynaKube uses a platform token");
    if (!environment.hosts) {
      const fix = "check the DynaKube's apiUrl, and that the environment still serves API v1";
      log.warn("Dynatrace answers 404 for its list of hosts, so no host is marked", {
        object: entry.name,
        dynakube: name,
        fix,
      });
      return false;
    }
    const entityId = entityOf(environment.hosts, ip, dynakube.spec?.networkZone);
    const marked = entityId && (await markForTermination(environment.access, entityId, notice.seen, signal));
    return marked || skip("Dynatrace does not know the host");
  };
}

async function accessOf(kube: KubeClient, { metadata: { name, namespace }, spec = {} }: DynaKube): Promise<Access> {
  const secret = async (name: string, key: string) =>
    (await readSecret(kube, { namespace, name }, key)).toString().trim();
  const { apiUrl, tokens, skipCertCheck = false, trustedCAs, proxy } = spec;
  const ca = trustedCAs ? (await kube.get(CONFIG_MAPS, { namespace, name: trustedCAs }))?.data?.certs : undefined;
  if (trustedCAs && !ca) throw new Error(`the ConfigMap ${namespace}/${trustedCAs} is missing or has no key certs`);
  return {
    apiUrl: baseUrl(apiUrl),
    token: await secret(tokens || name, "apiToken"),
    skipCertCheck,
    ca,
    proxy: proxy?.value || (proxy?.valueFrom && (await secret(proxy.valueFrom, "proxy"))),
  };
}
