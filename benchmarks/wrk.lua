-- Posts the file named after `--`, counts replies that are not 200, and prints one line of JSON.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = io.open(args[1], "rb"):read("*a")
  refused = 0
end

function response(status)
  if status ~= 200 then refused = refused + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do failed = failed + thread:get("refused") end
  print(string.format('{"calls": %d, "failed": %d, "seconds": %f, "median_us": %d}',
    summary.requests, failed, summary.duration / 1e6, latency:percentile(50)))
end
