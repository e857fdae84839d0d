/** The functions' threads are many and short-lived, and the cores are busy. Helper threads and V8's best code do not pay. */
export const THRIFTY = {
  execArgv: ["--single-threaded-gc", "--min-semi-space-size=8", "--max-semi-space-size=32", "--no-turbofan"],
  env: { GOGC: "400", GOMAXPROCS: "1" },
};
