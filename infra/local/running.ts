// How other commands find the `outboard local` of a configuration file.

import { globSync, mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { request } from "undici";
import type { AwsOptions } from "../../shared/aws/client.ts";
import type { Config } from "../../shared/config/schema.ts";
import { digest } from "../../shared/ids.ts";
import { wayTo } from "../cluster/kubeconfig/cluster.ts";
import { loadKubeconfig } from "../cluster/kubeconfig.ts";
import { cacheDir } from "../toolchain/tools.mjs";

interface Note extends Required<AwsOptions> {
  configFile: string;
  /** The deployment's name with each cluster's server. */
  claims?: string[];
}

const noteOf = (configFile: string) => join(cacheDir(), "running", `${digest(realpathSync(configFile))}.json`);

/** Returns the function that withdraws the note. Its endpoint leads to credentials, so only this user may read it. */
export function announce(configFile: string, aws: AwsOptions, config: Config): () => void {
  const note = noteOf(configFile);
  mkdirSync(dirname(note), { recursive: true, mode: 0o700 });
  writeFileSync(note, JSON.stringify({ ...aws, configFile: realpathSync(configFile), claims: claimsOf(config) }), {
    mode: 0o600,
  });
  return () => rmSync(note, { force: true });
}

export async function findRunning(configFile: string): Promise<AwsOptions | undefined> {
  const note = await Promise.try(() => readNote(noteOf(configFile))).catch(() => undefined);
  if (!note || !(await answers(note))) return undefined;
  return { region: note.region, endpoint: note.endpoint, credentials: note.credentials };
}

/** The file of a run that serves one of these clusters under the same name. Their markers would be alike. */
export async function findRival(config: Config): Promise<string | undefined> {
  const wanted = claimsOf(config);
  for (const file of globSync(join(cacheDir(), "running", "*.json"))) {
    const note = await Promise.try(() => readNote(file)).catch(() => undefined);
    if (note?.claims?.some((claim) => wanted.includes(claim)) && (await answers(note))) return note.configFile;
  }
  return undefined;
}

const readNote = (file: string): Note => JSON.parse(readFileSync(file, "utf8"));

function claimsOf({ name, clusters }: Config): string[] {
  return clusters.flatMap((cluster) => {
    try {
      return `${name} ${wayTo(loadKubeconfig(cluster).cluster()).server}`;
    } catch {
      // A cluster without a usable kubeconfig is not served.
      return [];
    }
  });
}

/** A run that was killed leaves its note, so the endpoint has to answer too. */
async function answers({ endpoint }: Note): Promise<boolean> {
  try {
    const { body } = await request(endpoint, { signal: AbortSignal.timeout(5000), reset: true });
    return (await body.text()).includes("local stack");
  } catch {
    return false;
  }
}
