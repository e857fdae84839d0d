// Members are written twice: in the table, where functions follow them, and in Parameter Store, which outlives a loss of
// the table. Without that copy, a network's other clusters would rebuild its ledger without the members' blocks.
import { isDeepStrictEqual } from "node:util";
import {
  DeleteParametersCommand,
  GetParametersByPathCommand,
  PutParameterCommand,
  SSMClient,
} from "@aws-sdk/client-ssm";
import { type AwsOptions, aws, withDeadlines } from "../aws/client.ts";
import type { Table } from "../aws/table.ts";
import { resourceNames } from "../names.ts";
import type { Description } from "./description.ts";
import type { Member } from "./members.ts";
import { CHANGES_KEY, type Changes, type Entry, entryKey, membersIn, readEntries, updateEntry } from "./roster.ts";
import { withTenures } from "./tenure.ts";

const FORMAT = 1;
/** Restoring a table under the same name takes longer than this. */
export const TABLE_ID_FOR_MS = 60_000;

export const asStored = <T>(value: T): T => value && JSON.parse(JSON.stringify(value));

export class MemberStore {
  readonly #table: Table;
  readonly #parameters: SSMClient;
  readonly #names: ReturnType<typeof resourceNames>;

  constructor(deployment: string, table: Table, options?: AwsOptions) {
    this.#table = table;
    this.#names = resourceNames(deployment);
    this.#parameters = aws.attach(new SSMClient({ ...withDeadlines(options), maxAttempts: 8 }), { service: "SSM" });
  }

  async get(cluster: string): Promise<Member | undefined> {
    return (await this.#table.get<Entry>(entryKey(cluster)))?.member;
  }

  /** From the copies if the table may lack some. */
  async all({ hasGroups = true } = {}): Promise<Map<string, Member>> {
    return hasGroups && !(await this.#isComplete()) ? this.copies() : membersIn(await readEntries(this.#table));
  }

  async copies(): Promise<Map<string, Member>> {
    const members = new Map<string, Member>();
    const prefix = this.#names.memberParameter("");
    let NextToken: string | undefined;
    do {
      const page = await this.#parameters.send(
        new GetParametersByPathCommand({ Path: prefix.slice(0, -1), NextToken }),
      );
      for (const { Name = "", Value = "" } of page.Parameters ?? []) {
        const { format, member } = JSON.parse(Value);
        if (format !== FORMAT) throw new Error(`the parameter ${Name} is not in format ${FORMAT}`);
        members.set(Name.slice(prefix.length), member);
      }
      ({ NextToken } = page);
    } while (NextToken);
    return members;
  }

  /** Fills a new, wiped or restored table from the copies. */
  async restore(description: Description): Promise<void> {
    if (await this.#isComplete()) return;
    const [copies, stored] = [await this.copies(), membersIn(await readEntries(this.#table))];
    for (const cluster of new Set([...copies.keys(), ...stored.keys()])) {
      const member = copies.get(cluster);
      // Once another process has finished, the table may be newer than these copies.
      await updateEntry(this.#table, cluster, async (entry) =>
        isDeepStrictEqual(entry.member, member) || (await this.#isComplete())
          ? undefined
          : withTenures(description, cluster, entry, member),
      );
    }
    const completeIn = await this.#table.id(0);
    await this.#table.update<Changes>(CHANGES_KEY, (head) => ({ changes: [], ...head, completeIn }));
  }

  /** `change` gives undefined to remove the member. It runs again if another writer came first. */
  async update(
    description: Description,
    cluster: string,
    change: (member: Member | undefined) => Member | undefined,
  ): Promise<Member | undefined> {
    await this.restore(description);
    let member: Member | undefined;
    let copied: [member: Member | undefined, over: Member | undefined] | undefined;
    await updateEntry(this.#table, cluster, async (entry) => {
      member = asStored(change(entry.member));
      const isNews = !isDeepStrictEqual(member, entry.member);
      // A rival that has changed this member may have written its copy after ours.
      if (copied ? !isDeepStrictEqual([member, entry.member], copied) : isNews) await this.#copy(cluster, member);
      copied = [member, entry.member];
      return isNews ? withTenures(description, cluster, entry, member) : undefined;
    });
    return member;
  }

  async #isComplete(): Promise<boolean> {
    const [head, id] = await Promise.all([this.#table.get<Changes>(CHANGES_KEY), this.#table.id(TABLE_ID_FOR_MS)]);
    return head?.completeIn === id;
  }

  async #copy(cluster: string, member: Member | undefined): Promise<void> {
    const [Name, Value] = [this.#names.memberParameter(cluster), JSON.stringify({ format: FORMAT, member })];
    const kind = { Type: "String", Tier: "Intelligent-Tiering", Overwrite: true } as const;
    if (member) await this.#parameters.send(new PutParameterCommand({ Name, Value, ...kind }));
    else await this.#parameters.send(new DeleteParametersCommand({ Names: [Name] }));
  }
}
