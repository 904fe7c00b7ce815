// Gives every kernel one signature, so that a table can call it.
#pragma once

#define EXPORT extern "C" __attribute__((visibility("default")))

// An address or an integer, and the same number as a double.
struct Argument {
  long integer;
  double real;
};

// Does the tasks from begin to end. False means that an input was invalid.
using Entry = bool (*)(long begin, long end, const Argument*);

template <typename T>
struct Parameter {
  static T from(Argument argument) {
    return __is_same(T, float) || __is_same(T, double) ? T(argument.real) : T(argument.integer);
  }
};
template <typename T>
struct Parameter<T*> {
  static T* from(Argument argument) { return reinterpret_cast<T*>(argument.integer); }
};

template <int... POSITIONS>
struct Positions {};
template <int COUNT, int... POSITIONS>
struct CountTo : CountTo<COUNT - 1, COUNT - 1, POSITIONS...> {};
template <int... POSITIONS>
struct CountTo<0, POSITIONS...> : Positions<POSITIONS...> {};

template <auto KERNEL, typename Result, typename... Types, int... POSITIONS>
inline bool call(Result (*)(long, long, Types...), Positions<POSITIONS...>, long begin, long end,
                 const Argument* arguments) {
  if constexpr (__is_same(Result, bool)) {
    return KERNEL(begin, end, Parameter<Types>::from(arguments[POSITIONS])...);
  } else {
    KERNEL(begin, end, Parameter<Types>::from(arguments[POSITIONS])...);
    return true;
  }
}

template <typename Result, typename... Types>
constexpr int arity(Result (*)(long, long, Types...)) {
  return sizeof...(Types);
}

template <auto KERNEL>
bool entry(long begin, long end, const Argument* arguments) {
  return call<KERNEL>(KERNEL, CountTo<arity(KERNEL)>{}, begin, end, arguments);
}
