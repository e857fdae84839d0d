// What the commands do about tokens that renew themselves.
import type { Config } from "../shared/config/schema.ts";
import type { Stored } from "../shared/fleet/credentials.ts";
import { RENEWAL_MS } from "../shared/fleet/renewal.ts";
import { claimsOf, isDue } from "../shared/fleet/token.ts";
import { say, warn } from "../shared/terminal.ts";
import { clock, pause } from "../shared/time.ts";
import type { Target } from "./target.ts";

/** Parameter Store may give a function the old value for a moment after a write. */
const WAIT_MS = RENEWAL_MS + 5000;

const claimsIn = (proofs: Stored["proofs"]) =>
  Object.values(proofs).flatMap(({ authorization }) => claimsOf(authorization) ?? []);

/** A renewal that was under way may overwrite a new token with one that is about to be revoked. */
export async function outlastRenewals(
  { credentials }: Pick<Target, "credentials">,
  name: string,
  previous: Stored,
  written: Stored,
): Promise<void> {
  const old =
    previous.credential.state === "connected" && previous.credential.tokenSeconds ? claimsIn(previous.proofs) : [];
  if (!old.some((claims) => isDue(claims, clock.now() - WAIT_MS) || isDue(claims, clock.now() + WAIT_MS))) return;
  say(`${name}: waiting ${WAIT_MS / 1000} s, in case a function is renewing its old token`);
  await pause(WAIT_MS);
  const stored = claimsIn((await credentials.readAll(name)).proofs);
  if (stored.some(({ secret }) => old.some((each) => each.secret.uid === secret.uid)))
    await credentials.write(name, written.credential, written.proofs);
}

/** Functions look at their tokens once in each sweep interval, and should get several tries at a renewal. */
export function warnOfShortTokens({ sweepInterval }: Config, name: string, proofs: Stored["proofs"]): void {
  const [claims] = claimsIn(proofs);
  const minutes = claims ? Math.round((claims.expiresAt - claims.issuedAt) / 60_000) : Infinity;
  if (60 * minutes >= 6 * sweepInterval) return;
  warn(
    `${name}: the API server limits tokens to ${minutes} minutes, so one may run out before it is renewed. ` +
      `Set sweepInterval to ${Math.floor(minutes / 6)}m or less, and deploy`,
  );
}
