-- Sets Markdown tables for the web: columns as wide as their text needs, numbers on one line,
-- "[1]" as a footnote mark, and a frame that scrolls where the screen is too narrow.

local OUTCOMES = {
  ["^holds$"] = "passed",
  ["^does not hold$"] = "failed",
  ["^FAIL "] = "failed",
  ["^not run"] = "absent",
  ["^not tested here$"] = "absent",
}

local function footnote_mark(word)
  local number = word.text:match("^%[(%d+)%]$")
  return number and pandoc.Superscript(number)
end

local function set_row(row)
  row.cells[1].classes:insert("key")
  for _, cell in ipairs(row.cells) do
    local text = pandoc.utils.stringify(cell.contents)
    local length = utf8.len(text)
    if length <= 24 then
      local is_number = text:match("^[^%a]*%d") or text:find("±")
      cell.classes:insert(is_number and "number" or "short")
    elseif length > 60 then
      cell.classes:insert("long")
    end
    if text == "reported" then
      row.classes:insert("reported")
    end
    for pattern, class in pairs(OUTCOMES) do
      if text:match(pattern) then
        cell.classes:insert(class)
      end
    end
  end
end

local function set_table(tbl)
  for _, column in ipairs(tbl.colspecs) do
    column[2] = nil
  end
  for _, row in ipairs(tbl.head.rows) do
    row.cells[1].classes:insert("key")
  end
  for _, body in ipairs(tbl.bodies) do
    for _, row in ipairs(body.body) do
      set_row(row)
    end
  end
  local is_tall = tbl.bodies[1] and #tbl.bodies[1].body > 40
  return pandoc.Div(tbl, { class = is_tall and "table-frame tall" or "table-frame" })
end

-- In a computed table, a first cell that is blank or repeats the one above continues it.
local function merge_first_column(tbl)
  for _, body in ipairs(tbl.bodies) do
    local first
    for _, row in ipairs(body.body) do
      local text = pandoc.utils.stringify(row.cells[1].contents)
      if first and (text == "" or text == pandoc.utils.stringify(first.contents)) then
        first.row_span = first.row_span + 1
        row.cells:remove(1)
      else
        first = row.cells[1]
      end
    end
  end
  return tbl
end

local function set_output(div)
  if div.classes:includes("cell-output") then
    return div:walk({ Str = footnote_mark, Table = merge_first_column })
  end
end

return { { Table = set_table }, { Div = set_output } }
