-- MathML never breaks a line, so equations that stand side by side become pieces that can wrap.
local function side_by_side(text)
  local pieces = {}
  for piece in (text .. "\\qquad"):gmatch("(.-)\\qquad") do
    table.insert(pieces, pandoc.Math("DisplayMath", piece))
  end
  return pandoc.Span(pieces, { class = "equations" })
end

-- MathML sets "softmax x" and "log x" without TeX's thin space, and "12{,}288" with one.
function Math(math)
  for _, operator in ipairs({ "\\log", "\\operatorname%b{}" }) do
    math.text = math.text:gsub("(" .. operator .. ")%s+([%a\\])", "%1\\,%2")
  end
  math.text = math.text:gsub("{,}", "\\text{,}")
  local is_list = math.mathtype == "DisplayMath" and not math.text:find("\\begin")
  return is_list and side_by_side(math.text) or math
end

-- In the repository figures/ lies beside nbs/. On the site it lies inside.
function Link(link)
  local root = quarto.project.offset == "." and "" or quarto.project.offset .. "/"
  local beside = root .. "../figures/"
  if link.target:sub(1, #beside) == beside then
    link.target = root .. "figures/" .. link.target:sub(#beside + 1)
  end
  return link
end
