-- For wrk: sends in turn the requests of a file, each of which ends in a zero byte.
-- luacheck: globals init request done
local requests, sent = {}, 0

function init(args)
  for raw in assert(io.open(args[1], "rb")):read("*a"):gmatch("[^%z]+") do
    requests[#requests + 1] = raw
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("%f %f %d", summary.requests / summary.duration * 1e6, latency:percentile(99), failed))
end
