// How other commands find the `outboard local` of a configuration file.
import { mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { request } from "undici";
import type { AwsOptions } from "../../shared/aws/client.ts";
import { digest } from "../../shared/ids.ts";
import { cacheDir } from "../toolchain/tools.mjs";

const noteOf = (configFile: string) => join(cacheDir(), "running", `${digest(realpathSync(configFile))}.json`);

/** Returns the function that withdraws the note. Its endpoint leads to credentials, so only this user may read it. */
export function announce(configFile: string, aws: AwsOptions): () => void {
  const note = noteOf(configFile);
  mkdirSync(dirname(note), { recursive: true, mode: 0o700 });
  writeFileSync(note, JSON.stringify(aws), { mode: 0o600 });
  return () => rmSync(note, { force: true });
}

/** A run that was killed leaves its note, so the endpoint has to answer too. */
export async function findRunning(configFile: string): Promise<AwsOptions | undefined> {
  try {
    const aws: Required<AwsOptions> = JSON.parse(readFileSync(noteOf(configFile), "utf8"));
    const { body } = await request(aws.endpoint, { signal: AbortSignal.timeout(5000), reset: true });
    return (await body.text()).includes("local stack") ? aws : undefined;
  } catch {
    return undefined;
  }
}
