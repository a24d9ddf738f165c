# A Rack application with a quick page, and a report that is computed in Ruby.

require "json"

class Sales
  ORDERS = 40_000_000

  def call(env)
    body = JSON.generate(env["PATH_INFO"] == "/report" ? sum_revenue : list_products)
    [200, { "content-type" => "application/json", "content-length" => body.bytesize.to_s }, [body]]
  end

  private

  def list_products
    Array.new(20) { |id| { id: id, name: "Product #{id}" } }
  end

  def sum_revenue
    months = Array.new(12, 0)
    ORDERS.times { |order| months[order % 12] += order * 31 % 9973 }
    months
  end
end

run Sales.new
