-- Makes Lua's pattern functions stoppable.
--
-- They backtrack in C, where no time limit reaches, and a short pattern can take for ever. So a
-- search that could be long is first rehearsed here, step by step, where the script's limit does
-- apply. If the rehearsal ends, the real search, which is many times faster, ends too.

local find, sub, gsub = string.find, string.sub, string.gsub

-- The matcher recurses as deep as the pattern is long.
local MAX_PATTERN = 2000
local QUICK_STEPS = 1e6
local MAX_PLAIN_STEPS = 1e10

---@alias Item { once: string, run: string, repeats: string }

-- The position of the `]` that closes the set at `open`.
---@param pattern string
---@param open integer
---@return integer
local function set_end(pattern, open)
  local at = open + (sub(pattern, open + 1, open + 1) == "^" and 2 or 1)
  repeat
    at = at + (sub(pattern, at, at) == "%" and 2 or 1)
  until at > #pattern or sub(pattern, at, at) == "]"
  return at
end

---@param pattern string
---@return Item[]
local function items_of(pattern)
  local items, at = {}, sub(pattern, 1, 1) == "^" and 2 or 1
  while at <= #pattern do
    local first, two, last = sub(pattern, at, at), sub(pattern, at, at + 1), at
    if first == "[" or two == "%f" then
      last = set_end(pattern, first == "[" and at or at + 2)
    elseif first == "%" then
      last = at + (two == "%b" and 3 or 1)
    end
    if find(two, "^%%%d") then
      error("pattern too complex for a text this long", 0)
    elseif first ~= "(" and first ~= ")" then
      local single = sub(pattern, at, last)
      if find(single, "^[%^$*+?-]$") and not (single == "$" and at == #pattern) then
        single = "%" .. single
      end
      local repeats = two ~= "%b" and two ~= "%f" and find(pattern, "^[*+?-]", last + 1)
      last = last + (repeats and 1 or 0)
      items[#items + 1] = {
        once = "^" .. single,
        run = "^" .. single .. "*",
        repeats = repeats and sub(pattern, last, last) or "",
      }
    end
    at = last + 1
  end
  return items
end

-- Returns the position after a match of the items from `index` on at `at`.
---@param text string
---@param at integer
---@param items Item[]
---@param index integer
---@return integer?
local function match(text, at, items, index)
  local item = items[index]
  if not item then
    return at
  end
  local _, last = find(text, (item.repeats == "" or item.repeats == "?") and item.once or item.run, at)
  if item.repeats == "" then
    return last and match(text, last + 1, items, index + 1)
  end
  local from, to, step = (last or at - 1) + 1, item.repeats == "+" and at + 1 or at, -1
  if item.repeats == "-" then
    from, to, step = to, from, 1
  end
  for rest = from, to, step do
    local after = match(text, rest, items, index + 1)
    if after then
      return after
    end
  end
end

---@param text string
---@param pattern string
---@param at integer
---@param finds_all boolean
local function rehearse(text, pattern, at, finds_all)
  local items = items_of(pattern)
  while at <= #text + 1 do
    local after = match(text, at, items, 1)
    if sub(pattern, 1, 1) == "^" or after and not finds_all then
      return
    end
    at = math.max(after or 0, at + 1)
  end
end

for name, finds_all in pairs({ find = false, match = false, gmatch = true, gsub = true }) do
  local search = string[name]
  rawset(string, name, function(text, pattern, ...)
    if type(text) == "string" and type(pattern) == "string" then
      local start, is_plain = ...
      local steps = (#text + 1) * #pattern
      if name == "find" and is_plain then
        assert(steps <= MAX_PLAIN_STEPS, "pattern too complex")
      else
        assert(#pattern <= MAX_PATTERN, "pattern too complex")
        local _, loops = gsub(pattern, "[*+b%d-]", "")
        local _, choices = gsub(pattern, "?", "")
        if steps * (#text + 1) ^ loops * 2 ^ choices > QUICK_STEPS then
          start = not finds_all and tonumber(start) or 1
          start = math.min(math.max(start < 0 and #text + start + 1 or start, 1), #text + 1)
          -- To `gmatch` a leading `^` is an ordinary character.
          rehearse(text, name == "gmatch" and gsub(pattern, "^%^", "%%^") or pattern, math.floor(start), finds_all)
        end
      end
    elseif type(text) == "number" and type(pattern) == "string" then
      return string[name](tostring(text), pattern, ...)
    end
    return search(text, pattern, ...)
  end)
end
