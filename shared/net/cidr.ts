import ipaddr from "ipaddr.js";

export type Family = 4 | 6;

/** An aligned block of addresses. */
export interface Cidr {
  readonly family: Family;
  readonly first: bigint;
  readonly prefix: number;
}

export const ADDRESS_BITS = { 4: 32, 6: 128 } as const;

/** The block of that prefix length which holds the address. */
export function blockAt(family: Family, address: bigint, prefix: number): Cidr {
  const hostBits = BigInt(ADDRESS_BITS[family] - prefix);
  return { family, first: (address >> hostBits) << hostBits, prefix };
}

export function sizeOf({ family, prefix }: Pick<Cidr, "family" | "prefix">): bigint {
  return 1n << BigInt(ADDRESS_BITS[family] - prefix);
}

/** The first address after the block. */
export function endOf(cidr: Cidr): bigint {
  return cidr.first + sizeOf(cidr);
}

export function overlaps(a: Cidr, b: Cidr): boolean {
  return a.family === b.family && a.first < endOf(b) && b.first < endOf(a);
}

export function contains(outer: Cidr, inner: Cidr): boolean {
  return outer.prefix <= inner.prefix && overlaps(outer, inner);
}

export function compareCidrs(a: Cidr, b: Cidr): number {
  return a.family - b.family || Number(a.first - b.first) || a.prefix - b.prefix;
}

/**
 * Reads a CIDR as Kubernetes does: host bits are dropped, leading zeros are decimal, and an IPv4-mapped
 * IPv6 block is the IPv4 block.
 */
export function tryParseCidr(text: string): Cidr | undefined {
  const [, address = "", length] = /^([0-9a-fA-F:.]+)\/(\d{1,3})$/.exec(text) ?? [];
  const bytes = addressBytes(address);
  if (!bytes || Number(length) > bytes.length * 8) return undefined;
  const value = bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
  if (bytes.length === 4) return blockAt(4, value, Number(length));
  const mapped = value >> 32n === 0xffffn && Number(length) >= 96;
  return mapped ? blockAt(4, value & 0xffffffffn, Number(length) - 96) : blockAt(6, value, Number(length));
}

export function parseCidr(text: string): Cidr {
  const cidr = tryParseCidr(text);
  if (!cidr) throw new Error(`${JSON.stringify(text)} is not a CIDR`);
  return cidr;
}

export function formatCidr({ family, first, prefix }: Cidr): string {
  const bytes = Buffer.from(first.toString(16).padStart(ADDRESS_BITS[family] / 4, "0"), "hex");
  const address = ipaddr.fromByteArray([...bytes]);
  return `${address instanceof ipaddr.IPv6 ? address.toRFC5952String() : address}/${prefix}`;
}

function addressBytes(address: string): number[] | undefined {
  if (address.includes(":")) return ipaddr.IPv6.isValid(address) ? ipaddr.IPv6.parse(address).toByteArray() : undefined;
  // ipaddr.js would read 010 as octal, and 10.1 as a whole address.
  if (!/^\d+(\.\d+){3}$/.test(address)) return undefined;
  const bytes = address.split(".").map(Number);
  return bytes.every((byte) => byte < 256) ? bytes : undefined;
}
